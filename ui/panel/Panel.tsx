import { caretRightIcon, launchIcon } from '@jupyterlab/ui-components';
import * as React from 'react';

import type { CellActions, JobActions } from '../common/actions';
import { LinkButton } from '../common/parts';
import { History, type HistoryProps } from '../history/History';
import { Applications } from '../libraries/Applications';
import type { Cell, Cluster, Finding, Job, NodeUsage } from '../records/wire';
import { Checks } from './Checks';
import { Controls, type ControlsProps } from './Controls';
import { Jobs } from './Jobs';
import { Queue } from './Queue';
import { Resources } from './Resources';

interface Props {
  connection: 'connecting' | 'open' | 'lost';
  /** The one that the panel shows. */
  cluster: Cluster | null;
  clusters: readonly Cluster[];
  nodes: readonly NodeUsage[];
  cells: readonly Cell[];
  clock: () => number;
  jobs: readonly Job[];
  actions: CellActions & JobActions;
  runChecks: () => Promise<Finding[]>;
  controls: ControlsProps;
  history: HistoryProps;
  onOpenDashboard: () => void;
  onOpenCharts: () => void;
  onOpenObjects: () => void;
}

export function Panel(props: Props): React.JSX.Element {
  const { connection, cluster, clusters, nodes, cells, actions, controls } = props;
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
      {connection === 'open' && (
        <Controls cluster={cluster} clusters={clusters} clock={props.clock} {...controls} />
      )}
      {isRunning && (
        <Section title="Resources" hasMaxHeight>
          <p className="raylab-Resources-links">
            <LinkButton onClick={props.onOpenCharts}>Charts</LinkButton>
            {' · '}
            <LinkButton onClick={props.onOpenObjects}>Objects by variable</LinkButton>
          </p>
          <Resources
            nodes={nodes.filter(node => node.cluster_id === cluster.id)}
            actions={actions}
          />
        </Section>
      )}
      {connection === 'open' && (isRunning || cells.length > 0) && (
        <Section title="Queue">
          <Queue cells={cells} clusters={clusters} clock={props.clock} actions={actions} />
        </Section>
      )}
      {isRunning && cluster.applications.length > 0 && (
        <Section title="Applications">
          <Applications cluster={cluster} actions={actions} />
        </Section>
      )}
      {isRunning && (
        <Section title="Jobs">
          <Jobs
            jobs={props.jobs.filter(job => job.cluster_id === cluster.id)}
            clock={props.clock}
            actions={actions}
          />
        </Section>
      )}
      {connection === 'open' && (
        <Section title="History" startsClosed>
          <History {...props.history} />
        </Section>
      )}
      {connection === 'open' && (
        <Section title="Checks" startsClosed>
          <Checks runChecks={props.runChecks} />
        </Section>
      )}
    </div>
  );
}

/** A collapsible section. While it is closed, its content is not rendered and sends no requests. */
function Section(
  props: React.PropsWithChildren<{ title: string; startsClosed?: boolean; hasMaxHeight?: boolean }>
): React.JSX.Element {
  const [isOpen, setIsOpen] = React.useState(!props.startsClosed);
  return (
    <details
      className={`raylab-Section ${props.hasMaxHeight ? 'raylab-mod-bounded' : ''}`}
      open={isOpen}
      onToggle={event => setIsOpen(event.currentTarget.open)}
    >
      <summary>
        <caretRightIcon.react tag="span" />
        <h3>{props.title}</h3>
      </summary>
      <div className="raylab-Section-body">{isOpen && props.children}</div>
    </details>
  );
}
