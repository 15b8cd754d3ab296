import * as React from 'react';

import type { CellActions } from '../common/actions';
import {
  Bar,
  CancelButton,
  LinkButton,
  Message,
  Phrases,
  ReleaseButton,
  Toggle,
  useLimit
} from '../common/parts';
import { useRun } from '../common/run';
import { Details } from '../details/Details';
import { WorkloadBar } from '../libraries/Workloads';
import {
  groupHolders,
  hasLeftovers,
  hasLiveWork,
  hasProcesses,
  isUnfinished,
  mainWorkload,
  needsUser,
  unfinished
} from '../records/facts';
import { number } from '../records/format';
import type { Cell, Cluster, Holder } from '../records/wire';
import {
  cellTitle,
  clusterName,
  clusterNameUnderNotebook,
  fileName,
  holderName
} from '../records/wording';
import { Pauses } from '../strip/Pauses';
import { RunBody } from '../strip/RunBody';
import { entrySummary } from '../strip/summary';

const MAX_ENDED_CELLS = 3;
const MAX_HOLDER_GROUPS = 5;
const MAX_PROGRAMS = 5;

interface Props {
  cells: readonly Cell[];
  clusters: readonly Cluster[];
  clock: () => number;
  actions: CellActions;
}

/** Lists the work of each notebook, then that of jobs and scripts, then what is detached. */
export function Queue({ cells, clusters, clock, actions }: Props): React.JSX.Element {
  if (!cells.length && clusters.every(c => !c.programs.length && !c.detached.length)) {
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
  return (
    <>
      {[...byKernel].map(([kernelId, own]) => (
        <Notebook key={kernelId} cells={own} clusters={clusters} actions={actions} />
      ))}
      {clusters.map(cluster => {
        const place = clusters.length > 1 && `on ${clusterName(cluster)}`;
        return (
          <React.Fragment key={cluster.id}>
            {cluster.programs.length > 0 && (
              <Group title="Jobs and scripts" place={place}>
                <Programs programs={cluster.programs} clock={clock} actions={actions} />
              </Group>
            )}
            {cluster.detached.length > 0 && (
              <Group title="Detached" place={place}>
                <Holders clusterId={cluster.id} holders={cluster.detached} actions={actions} />
              </Group>
            )}
          </React.Fragment>
        );
      })}
    </>
  );
}

function Group(
  props: React.PropsWithChildren<{ title: string; label?: string; place?: string | false }>
): React.JSX.Element {
  return (
    <section className="raylab-Notebook" aria-label={props.label ?? props.title}>
      <h4 className="raylab-Clipped" title={props.label}>
        {props.title}
      </h4>
      {props.place && <p className="raylab-Quiet">{props.place}</p>}
      {props.children}
    </section>
  );
}

/** Lists a notebook's cells that have live work, and the most recently ended ones. */
function Notebook({ cells, clusters, actions }: Omit<Props, 'clock'>): React.JSX.Element {
  const ended = cells.filter(cell => !hasLiveWork(cell) && !cell.workloads.some(isUnfinished));
  const hidden = new Set(ended.slice(0, -MAX_ENDED_CELLS));
  const { path, cluster_id, lost } = cells.at(-1)!;
  // Lost work ran on a cluster that may since have been replaced by another with the same id.
  const cluster = clusters.length > 1 && !lost && clusters.find(({ id }) => id === cluster_id);
  return (
    <Group
      title={fileName(path)}
      label={path}
      place={cluster && `on ${clusterNameUnderNotebook(cluster)}`}
    >
      <ul>
        {cells
          .filter(cell => !hidden.has(cell))
          .map(cell => (
            <CellEntry key={cell.id} cell={cell} actions={actions} />
          ))}
      </ul>
      {hidden.size > 0 && (
        <p className="raylab-Quiet">and {number(hidden.size)} that ended earlier</p>
      )}
    </Group>
  );
}

function CellEntry({ cell, actions }: { cell: Cell; actions: CellActions }): React.JSX.Element {
  const runs = [cell, ...cell.earlier_runs];
  const stuck = runs.flatMap(run => run.waiting).find(needsUser);
  const silent = [...cell.ranks, ...cell.workloads.flatMap(({ parts }) => parts)].find(
    ({ mark }) => mark === 'silent'
  );
  const blocked = cell.workloads.find(w => isUnfinished(w) && w.is_stuck);
  const warning = stuck?.message ?? silent?.note ?? blocked?.note;
  const name =
    (cell.execution_count === null ? '' : `[${cell.execution_count}] `) + cellTitle(cell);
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
        {cell.cancellable && (
          <CancelButton
            target={name}
            isRunning={runs.some(hasProcesses)}
            needsForce={hasLeftovers(cell)}
            onCancel={force => actions.cancel(cell, force)}
          />
        )}
      </p>
      <Summary cell={cell} name={name} />
      {/* A notebook's cell has its prompt in its strip. */}
      {!cell.path.endsWith('.ipynb') && <Pauses cell={cell} actions={actions} />}
      {warning && (
        <p className="raylab-Callout raylab-mod-warn">
          <Message text={warning} />
        </p>
      )}
      <Holders clusterId={cell.cluster_id} holders={cell.held} actions={actions} />
    </li>
  );
}

function Programs(props: {
  programs: readonly Cell[];
  clock: () => number;
  actions: CellActions;
}): React.JSX.Element {
  const { programs, ...rest } = props;
  const liveFirst = [...programs].sort(
    (a, b) => Number(hasLiveWork(b)) - Number(hasLiveWork(a)) || b.started_at - a.started_at
  );
  const [shown, more] = useLimit(liveFirst, MAX_PROGRAMS);
  return (
    <>
      <ul>
        {shown.map(program => (
          <ProgramEntry key={program.id} cell={program} {...rest} />
        ))}
      </ul>
      {more}
    </>
  );
}

/** A program has no strip, so its entry has the reasons and the details. */
function ProgramEntry(props: {
  cell: Cell;
  clock: () => number;
  actions: CellActions;
}): React.JSX.Element {
  const { cell, actions } = props;
  const [isOpen, setIsOpen] = React.useState(false);
  const run = useRun({ ...props, isStale: false, isOpen, setIsOpen });
  return (
    <li className="raylab-Entry raylab-Program">
      <p className="raylab-Row">
        <Toggle
          isOpen={run.isOpen}
          aria-label={`Details of ${cell.path}`}
          title={cell.path}
          disabled={!run.canOpen}
          onClick={run.toggle}
        >
          {cell.path}
        </Toggle>
        {cell.cancellable && (
          <CancelButton
            target={`the tasks of ${cell.path}`}
            isRunning={hasProcesses(cell)}
            onCancel={force => actions.cancelRun(cell, force)}
          />
        )}
      </p>
      <Summary cell={cell} name={cell.path} />
      <RunBody run={run} isBrief />
      <Holders clusterId={cell.cluster_id} holders={cell.held} actions={actions} />
      {run.isOpen && run.isReachable && <Details run={run} />}
    </li>
  );
}

function Summary({ cell, name }: { cell: Cell; name: string }): React.JSX.Element {
  const main = mainWorkload(cell);
  return (
    <>
      {unfinished(cell.counts) > 0 && <Bar counts={cell.counts} label={name} />}
      {main && <WorkloadBar workload={main} />}
      <p className={cell.state === 'failed' ? 'raylab-Failed' : 'raylab-Quiet'}>
        <Phrases text={entrySummary(cell)} />
      </p>
    </>
  );
}

function Holders(props: {
  clusterId: string;
  holders: readonly Holder[];
  actions: CellActions;
}): React.JSX.Element {
  const { clusterId, actions } = props;
  const [shown, more] = useLimit(groupHolders(props.holders), MAX_HOLDER_GROUPS);
  return (
    <>
      {shown.map(holders => (
        <p key={holders[0].id} className="raylab-Row raylab-Holder">
          <span className="raylab-Row-text">{holderName(...holders)}</span>
          <ReleaseButton clusterId={clusterId} holders={holders} actions={actions} />
        </p>
      ))}
      {more}
    </>
  );
}
