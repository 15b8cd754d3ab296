import * as React from 'react';

import { rayIcon } from '../common/icons';
import { workloadCountInWords } from '../libraries/wording';
import { isAdvancing } from '../records/facts';
import { joinWithDots, number, plural } from '../records/format';
import type { Cell, Cluster } from '../records/wire';
import { clusterName } from '../records/wording';

interface Props {
  isStale: boolean;
  /** The one that the panel shows. */
  cluster: Cluster | null;
  clusters: readonly Cluster[];
  /** The selected profile, which names that cluster while it is not running. */
  profile: string;
  cells: readonly Cell[];
  onClick: () => void;
}

export function StatusItem(props: Props): React.JSX.Element {
  return (
    <button
      type="button"
      className="raylab-StatusItem"
      title="Show the Ray panel"
      onClick={props.onClick}
    >
      <rayIcon.react tag="span" />
      Ray: {summary(props)}
    </button>
  );
}

function summary({ isStale, cluster, clusters, profile, cells }: Props): string {
  if (isStale) {
    return 'disconnected';
  }
  const otherCount = clusters.filter(other => other !== cluster && other.state !== 'failed').length;
  const others = otherCount > 0 && plural(otherCount, 'other cluster');
  if (!cluster) {
    return others ? joinWithDots([profile, 'off', others]) : 'off';
  }
  const ownCells = cells.filter(cell => cell.cluster_id === cluster.id);
  const counts = (['running', 'waiting'] as const).map(state => {
    const count = ownCells.reduce(
      (sum, { counts, nested, earlier }) => sum + counts[state] + nested[state] + earlier[state],
      0
    );
    return count > 0 && `${number(count)} ${state}`;
  });
  const name = clusterName(cluster) + (cluster.simulated ? ' (simulated)' : '');
  return joinWithDots([
    name,
    cluster.state !== 'running' && cluster.state,
    cluster.state === 'running' && cluster.error && 'needs attention',
    ...counts,
    workloadCountInWords(ownCells.flatMap(({ workloads }) => workloads.filter(isAdvancing))),
    others
  ]);
}
