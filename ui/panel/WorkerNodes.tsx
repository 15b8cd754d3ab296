import * as React from 'react';

import { useNow } from '../common/hooks';
import { LinkButton, useLimit } from '../common/parts';
import { isRunningOut, isTimeUp, wantedNodes } from '../records/facts';
import { duration, plural } from '../records/format';
import type { Cluster, ClusterNode } from '../records/wire';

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
  const { worker_nodes, expires_at, max_nodes } = cluster;
  const now = useNow(clock, expires_at !== null);
  const runningLast = [...worker_nodes].sort(
    (a, b) => Number(a.state === 'running') - Number(b.state === 'running')
  );
  const [shown, more] = useLimit(
    worker_nodes.length > MAX_NODES ? runningLast : worker_nodes,
    MAX_NODES
  );
  const offers = sizesToOffer(cluster);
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
      {offers.length > 0 && (
        <p className="raylab-WorkerNodes-links">
          {offers.map(({ label, nodes }) => (
            <LinkButton key={label} onClick={() => onScale(cluster.id, nodes)}>
              {label}
            </LinkButton>
          ))}
        </p>
      )}
      {cluster.autoscales && (
        <p className="raylab-Quiet">Ray adds and removes nodes as needed, up to {max_nodes}.</p>
      )}
    </div>
  );
}

/** The links that change a cluster's size, each with the number of nodes that it asks for. */
export function sizesToOffer(cluster: Cluster): { label: string; nodes: number }[] {
  const { state, worker_nodes, max_nodes, nodes: joined } = cluster;
  const all = worker_nodes.length;
  const wanted = wantedNodes(cluster);
  const lost = all - wanted;
  const goOn = { label: `Go on with ${plural(joined, 'node')}`, nodes: joined };
  const isPartial = joined > 0 && joined < wanted;
  if (state !== 'running') {
    return isPartial ? [goOn] : [];
  }
  if (isTimeUp(cluster)) {
    return [{ label: `Ask for the ${all > 1 ? 'nodes' : 'node'} again`, nodes: all }];
  }
  if (lost > 0) {
    return [
      { label: `Replace the lost ${lost > 1 ? 'nodes' : 'node'}`, nodes: all },
      { label: 'Go on without', nodes: wanted }
    ];
  }
  const add = { label: 'Add a node', nodes: wanted + 1 };
  const shrink = isPartial ? goOn : { label: 'Remove a node', nodes: wanted - 1 };
  return [add, shrink].filter(({ nodes }) => nodes >= 0 && nodes <= (max_nodes ?? 0));
}

function expiryWarning({ profile, expires_at }: Cluster, now: number): string {
  const left = (expires_at ?? now) - now;
  const when = left > 0 ? `in ${duration(left)}` : 'now';
  return `A node of ${profile} reaches its time limit ${when}, and its work then ends.`;
}
