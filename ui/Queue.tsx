import * as React from 'react';

import type { CellActions } from './actions';
import { joinWithDots, number } from './format';
import { Bar, CancelButton, LinkButton, ReleaseButton } from './parts';
import { groupHolders, hasLiveWork, hasRunningTasks, inFlight, total, unfinished } from './records';
import type { Cell, Cluster } from './wire';
import {
  cellTitle,
  clusterNameUnderNotebook,
  countsInWords,
  fileName,
  holderName
} from './wording';

const MAX_ENDED_CELLS = 3;
const MAX_HOLDER_GROUPS = 5;

interface Props {
  cells: readonly Cell[];
  clusters: readonly Cluster[];
  actions: CellActions;
}

/** Lists each notebook's cells that have live work, and the most recently ended ones. */
export function Queue({ cells, clusters, actions }: Props): React.ReactNode {
  if (!cells.length) {
    return (
      <p className="raylab-Quiet">
        Nothing yet. After <code>ray.init()</code> or <code>%ray_init</code>, each cell that calls{' '}
        <code>.remote()</code> appears here.
      </p>
    );
  }
  const byKernel = new Map<string, Cell[]>();
  for (const cell of [...cells].sort((a, b) => a.started_at - b.started_at)) {
    byKernel.set(cell.kernel_id, [...(byKernel.get(cell.kernel_id) ?? []), cell]);
  }
  return [...byKernel].map(([kernelId, kernelCells]) => {
    const hidden = new Set(
      kernelCells.filter(cell => !hasLiveWork(cell)).slice(0, -MAX_ENDED_CELLS)
    );
    const { path, cluster_id, lost } = kernelCells.at(-1)!;
    // Lost work ran on a cluster that may since have been replaced by another with the same id.
    const cluster = clusters.length > 1 && !lost && clusters.find(({ id }) => id === cluster_id);
    return (
      <section key={kernelId} className="raylab-Notebook" aria-label={path}>
        <h4 className="raylab-Clipped" title={path}>
          {fileName(path)}
        </h4>
        {cluster && <p className="raylab-Quiet">on {clusterNameUnderNotebook(cluster)}</p>}
        <ul>
          {kernelCells
            .filter(cell => !hidden.has(cell))
            .map(cell => (
              <Entry key={cell.id} cell={cell} actions={actions} />
            ))}
        </ul>
        {hidden.size > 0 && (
          <p className="raylab-Quiet">and {number(hidden.size)} that ended earlier</p>
        )}
      </section>
    );
  });
}

function Entry({ cell, actions }: { cell: Cell; actions: CellActions }): React.JSX.Element {
  const { counts, earlier, nested } = cell;
  const held = groupHolders(cell.held);
  const infeasible = cell.waiting.find(({ reason }) => reason === 'infeasible');
  const name =
    (cell.execution_count === null ? '' : `[${cell.execution_count}] `) + cellTitle(cell);
  const summary = joinWithDots([
    countsInWords(counts),
    unfinished(nested) && `${number(unfinished(nested))} nested`,
    total(earlier) && `${number(total(earlier))} from an earlier run`,
    cell.lost
  ]);
  return (
    <li className="raylab-Entry">
      <p className="raylab-Row">
        <LinkButton
          className="raylab-Clipped"
          title="Go to the cell"
          onClick={() => actions.reveal(cell)}
        >
          {name}
        </LinkButton>
        {inFlight(cell) > 0 && (
          <CancelButton
            target={name}
            isRunning={hasRunningTasks(cell)}
            onCancel={force => actions.cancel(cell, force)}
          />
        )}
      </p>
      {unfinished(counts) > 0 && <Bar counts={counts} label={name} />}
      <p className={counts.failed ? 'raylab-Failed' : 'raylab-Quiet'}>{summary}</p>
      {infeasible && <p className="raylab-Callout raylab-mod-warn">{infeasible.message}</p>}
      {held.slice(0, MAX_HOLDER_GROUPS).map(holders => (
        <p key={holders[0].id} className="raylab-Row">
          <span className="raylab-Row-text">{holderName(...holders)}</span>
          <ReleaseButton holders={holders} actions={actions} />
        </p>
      ))}
      {held.length > MAX_HOLDER_GROUPS && <p>and {number(held.length - MAX_HOLDER_GROUPS)} more</p>}
    </li>
  );
}
