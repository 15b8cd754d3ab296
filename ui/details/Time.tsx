import * as React from 'react';

import { useLoad } from '../common/hooks';
import { Loading } from '../common/Loading';
import type { Run } from '../common/run';
import { Flame } from '../usage/Flame';
import { Place } from './Frames';

/** Where a run's tasks have spent their time. */
export function Time({ run }: { run: Run }): React.JSX.Element {
  const { cell, source, actions } = run;
  const load = React.useCallback(() => source.profile(), [source]);
  return (
    <>
      <table className="raylab-Table raylab-Lines" aria-label="Slowest lines">
        <tbody>
          {cell.time_by_line.map(({ share, code, frame }, index) => (
            <tr key={index}>
              <th scope="row">{Math.round(100 * share)} %</th>
              <td>
                <div className="raylab-Bar" aria-hidden="true">
                  <span className="raylab-Fill raylab-mod-reserved" style={{ flexGrow: share }} />
                </div>
              </td>
              <td>
                <Place frame={frame} actions={actions} />
              </td>
              <td className="raylab-Clipped" title={code}>
                <code>{code}</code>
              </td>
            </tr>
          ))}
        </tbody>
      </table>
      <Loading of={useLoad(load, run.isLive)}>
        {samples => samples.length > 0 && <Flame samples={samples} actions={actions} />}
      </Loading>
    </>
  );
}
