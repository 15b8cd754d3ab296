import * as React from 'react';

import { cellKey, cellName, fileName, holderName, inFlight, title } from './cells';
import { joined, plural } from './format';
import type { Cell, Cluster } from './wire';

/** What stopping a cluster would end. */
export function LostWork(props: { cluster: Cluster; cells: Cell[] }): React.JSX.Element {
  const { attached } = props.cluster;
  const alive = props.cells.filter(cell => inFlight(cell) || cell.held.length);
  return (
    <div className="raylab-LostWork">
      <p>{alive.length ? 'This work will be lost:' : 'No notebook has tasks or actors on it.'}</p>
      <ul>
        {alive.map(cell => (
          <li key={cellKey(cell)}>
            <strong>{cellName(cell)}</strong>:{' '}
            {joined([
              inFlight(cell) && `${plural(inFlight(cell), 'unfinished task')} of ${title(cell)}`,
              ...new Set(cell.held.map(holderName))
            ])}
          </li>
        ))}
      </ul>
      <p>
        Results that are still in Ray are lost too, as is any job.
        {attached.length > 0 &&
          ` ${attached.map(fileName).join(', ')} will need %ray_init again; variables are kept.`}
      </p>
    </div>
  );
}
