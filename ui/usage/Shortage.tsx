import * as React from 'react';

import type { CellActions } from '../common/actions';
import { CellLink } from '../common/parts';
import { size } from '../records/format';
import type { MemoryShortage } from '../records/wire';

/** What a task had when it ran out of memory, and what else was there. */
export function Shortage(props: { of: MemoryShortage; actions: CellActions }): React.JSX.Element {
  const { message, others } = props.of;
  return (
    <>
      <p>{message}</p>
      {others.length > 0 && (
        <table className="raylab-Shortage">
          <caption>Also using that memory</caption>
          <tbody>
            {others.map(({ name, memory, cell }, index) => (
              <tr key={index}>
                <td>{memory === null ? 'n/a' : size(memory)}</td>
                <th scope="row">{name}</th>
                <td>{cell && <CellLink cell={cell} actions={props.actions} />}</td>
              </tr>
            ))}
          </tbody>
        </table>
      )}
    </>
  );
}
