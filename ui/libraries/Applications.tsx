import * as React from 'react';

import type { CellActions } from '../common/actions';
import { DeleteButton, Message } from '../common/parts';
import type { Cluster } from '../records/wire';
import { FirstFailure, PartRows } from './Parts';
import { workloadInWords } from './wording';

/** Lists a cluster's Serve applications, which outlive the kernels that deployed them. */
export function Applications(props: { cluster: Cluster; actions: CellActions }): React.JSX.Element {
  const { cluster, actions } = props;
  return (
    <ul aria-label="Serve applications">
      {cluster.applications.map(application => {
        const { id, name, state, status, note, parts } = application;
        return (
          <li key={id} className="raylab-Entry raylab-Application">
            <p className="raylab-Row">
              <strong className="raylab-Clipped" title={name}>
                {name}
              </strong>
              {status !== 'DELETING' && (
                <DeleteButton clusterId={cluster.id} application={name} actions={actions} />
              )}
            </p>
            <p className={state === 'failed' ? 'raylab-Failed' : 'raylab-Quiet'}>
              {workloadInWords({ ...application, done: null })}
            </p>
            {note && (
              <p className="raylab-Callout raylab-mod-warn">
                <Message text={note} />
              </p>
            )}
            <FirstFailure parts={parts} workload={application} />
            <PartRows workload={application} />
          </li>
        );
      })}
    </ul>
  );
}
