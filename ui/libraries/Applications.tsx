import * as React from 'react';

import type { CellActions } from '../common/actions';
import { DeleteButton } from '../common/parts';
import type { Cluster } from '../records/wire';
import { VIEWS, workloadInWords } from './registry';

/** Lists a cluster's applications, which outlive the kernels that deployed them. */
export function Applications(props: { cluster: Cluster; actions: CellActions }): React.JSX.Element {
  const { cluster, actions } = props;
  return (
    <ul aria-label="Applications">
      {cluster.applications.map(application => {
        const { id, name, state } = application;
        const { Body } = VIEWS[application.kind];
        return (
          <li key={id} className="raylab-Entry raylab-Application">
            <p className="raylab-Row">
              <strong className="raylab-Clipped" title={name}>
                {name}
              </strong>
              {state !== 'cancelled' && (
                <DeleteButton clusterId={cluster.id} application={name} actions={actions} />
              )}
            </p>
            <p className={state === 'failed' ? 'raylab-Failed' : 'raylab-Quiet'}>
              {workloadInWords({ ...application, done: null })}
            </p>
            <Body workload={application} isExpanded />
          </li>
        );
      })}
    </ul>
  );
}
