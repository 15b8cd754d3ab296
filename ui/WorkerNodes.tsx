import * as React from 'react';

import { duration } from './format';
import { useNow } from './hooks';
import { LinkButton, useLimit } from './parts';
import { isRunningOut, wantedNodes } from './records';
import type { Cluster, ClusterNode } from './wire';

const MAX_NODES = 6;
const DOTS: Record<ClusterNode['state'], string> = {
  waiting: 'stopped',
  starting: 'starting',
  running: 'running',
  unknown: 'stopped',
  lost: 'failed'
};

interface Props {
  cluster: Cluster;
  clock: () => number;
  onScale: (clusterId: string, nodes: number) => void;
}

/** The nodes that RayLab has asked for, their time, and the links that add and remove one. */
export function WorkerNodes({ cluster, clock, onScale }: Props): React.JSX.Element {
  const { id, worker_nodes, expires_at, max_nodes } = cluster;
  const now = useNow(clock, expires_at !== null);
  const runningLast = [...worker_nodes].sort(
    (a, b) => Number(a.state === 'running') - Number(b.state === 'running')
  );
  const [shown, more] = useLimit(
    worker_nodes.length > MAX_NODES ? runningLast : worker_nodes,
    MAX_NODES
  );
  const wanted = wantedNodes(cluster);
  const lost = worker_nodes.length - wanted;
  return (
    <div className="raylab-WorkerNodes">
      <ul aria-label="Nodes">
        {shown.map(({ name, state, reason }, index) => (
          <li key={`${name} ${index}`}>
            <p className="raylab-Row">
              <span className="raylab-Clipped" title={name}>
                <span className={`raylab-Dot raylab-mod-${DOTS[state]}`} />
                {name}
              </span>
              <span className={state === 'lost' ? 'raylab-Failed' : 'raylab-Quiet'}>{state}</span>
            </p>
            {reason && state !== 'lost' && <p className="raylab-Quiet">{reason}</p>}
          </li>
        ))}
      </ul>
      {more}
      {expires_at !== null &&
        (isRunningOut(cluster, now) ? (
          <p className="raylab-Callout raylab-mod-warn">{expiryWarning(cluster, now)}</p>
        ) : (
          <p className="raylab-Quiet">{duration(expires_at - now)} left</p>
        ))}
      {cluster.state === 'running' && (
        <p className="raylab-WorkerNodes-links">
          {lost > 0 && (
            <LinkButton onClick={() => onScale(id, worker_nodes.length)}>
              Replace the lost {lost > 1 ? 'nodes' : 'node'}
            </LinkButton>
          )}
          {lost === 0 && wanted < (max_nodes ?? 0) && (
            <LinkButton onClick={() => onScale(id, wanted + 1)}>Add a node</LinkButton>
          )}
          {worker_nodes.length > 0 && (
            <LinkButton onClick={() => onScale(id, lost ? wanted : wanted - 1)}>
              {lost ? 'Go on without' : 'Remove a node'}
            </LinkButton>
          )}
        </p>
      )}
      {cluster.autoscales && (
        <p className="raylab-Quiet">Ray adds and removes nodes as needed, up to {max_nodes}.</p>
      )}
    </div>
  );
}

export function expiryWarning({ profile, expires_at }: Cluster, now: number): string {
  const left = (expires_at ?? now) - now;
  const when = left > 0 ? `in ${duration(left)}` : 'now';
  return `A node of ${profile} reaches its time limit ${when}, and its work then ends.`;
}
