import { caretRightIcon, launchIcon } from '@jupyterlab/ui-components';
import * as React from 'react';

import type { CellActions } from './cells';
import { Controls, type ControlsProps } from './Controls';
import { Queue } from './Queue';
import { Resources } from './Resources';
import type { Cell, Cluster, NodeUsage } from './wire';

interface Props {
  connection: 'connecting' | 'open' | 'lost';
  cluster: Cluster | null;
  nodes: readonly NodeUsage[];
  cells: readonly Cell[];
  clock: () => number;
  actions: CellActions;
  controls: ControlsProps;
  onOpenDashboard: () => void;
}

export function Panel(props: Props): React.JSX.Element {
  const { connection, cluster, nodes, cells, actions, controls } = props;
  const isRunning = connection === 'open' && cluster?.state === 'running';
  const notEnabled = controls.problem?.code === 'not_enabled' ? controls.problem : null;
  return (
    <div className="raylab-Panel">
      <header className="raylab-Panel-header">
        <h2>Ray</h2>
        {isRunning && (
          <button type="button" className="raylab-Tool" onClick={props.onOpenDashboard}>
            <launchIcon.react tag="span" />
            Dashboard
          </button>
        )}
      </header>
      {connection === 'connecting' && <p className="raylab-Section-body">Connecting…</p>}
      {connection === 'lost' && (
        <div className="raylab-Section-body">
          <div className="raylab-Callout raylab-mod-warn" role="alert">
            <p>{notEnabled?.message ?? 'Disconnected from the Jupyter server.'}</p>
            <p className="raylab-Quiet">
              {notEnabled?.hint ?? 'Check that it is running. This panel reconnects by itself.'}
            </p>
          </div>
        </div>
      )}
      {connection === 'open' && <Controls cluster={cluster} clock={props.clock} {...controls} />}
      {isRunning && (
        <Section title="Resources">
          <Resources nodes={nodes} actions={actions} />
        </Section>
      )}
      {connection === 'open' && (isRunning || cells.length > 0) && (
        <Section title="Queue">
          <Queue cells={cells} actions={actions} />
        </Section>
      )}
    </div>
  );
}

function Section(props: React.PropsWithChildren<{ title: string }>): React.JSX.Element {
  return (
    <details className="raylab-Section" open>
      <summary>
        <caretRightIcon.react tag="span" />
        <h3>{props.title}</h3>
      </summary>
      <div className="raylab-Section-body">{props.children}</div>
    </details>
  );
}
