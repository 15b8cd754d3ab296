import * as React from 'react';

import { joinWithDots, number } from './format';
import { rayIcon } from './icons';
import type { Cell, Cluster } from './wire';

interface Props {
  isStale: boolean;
  cluster: Cluster | null;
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

function summary({ isStale, cluster, cells }: Props): string {
  if (isStale) {
    return 'disconnected';
  }
  if (!cluster) {
    return 'off';
  }
  const counts = (['running', 'waiting'] as const).map(state => {
    const count = cells.reduce(
      (sum, { counts, nested, earlier }) => sum + counts[state] + nested[state] + earlier[state],
      0
    );
    return count > 0 && `${number(count)} ${state}`;
  });
  const name = cluster.profile + (cluster.simulated ? ' (simulated)' : '');
  return joinWithDots([
    name,
    cluster.state !== 'running' && cluster.state,
    cluster.state === 'running' && cluster.error && 'needs attention',
    ...counts
  ]);
}
