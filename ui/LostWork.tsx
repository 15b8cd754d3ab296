import * as React from 'react';

import { joined, plural } from './format';
import { cellKey, groupHolders, inFlight, isActiveJob } from './records';
import type { Cell, Cluster, Job } from './wire';
import { cellName, cellTitle, fileName, holderName } from './wording';

/** What stopping a cluster, or disconnecting from it, would end. */
export function LostWork(props: {
  cluster: Cluster;
  cells: Cell[];
  jobs: readonly Job[];
}): React.JSX.Element {
  const { id, attached, existing } = props.cluster;
  const alive = props.cells.filter(
    cell => cell.cluster_id === id && (inFlight(cell) || cell.held.length)
  );
  const jobs = props.jobs.filter(job => !existing && job.cluster_id === id && isActiveJob(job));
  return (
    <div className="raylab-LostWork">
      <p>
        {alive.length + jobs.length
          ? 'This work will be lost:'
          : 'No notebook has tasks or actors on it.'}
      </p>
      <ul>
        {alive.map(cell => (
          <li key={cellKey(cell)}>
            <strong>{cellName(cell)}</strong>:{' '}
            {joined([
              inFlight(cell) &&
                `${plural(inFlight(cell), 'unfinished task')} of ${cellTitle(cell)}`,
              ...groupHolders(cell.held).map(holders => holderName(...holders))
            ])}
          </li>
        ))}
        {jobs.map(job => (
          <li key={job.id}>
            The job <strong>{job.name}</strong>
          </li>
        ))}
      </ul>
      <p>
        Results that are still in Ray are lost too.
        {existing && ' The cluster and its jobs go on.'}
        {attached.length > 0 &&
          ` ${attached.map(fileName).join(', ')} will need %ray_init again; variables are kept.`}
      </p>
    </div>
  );
}
