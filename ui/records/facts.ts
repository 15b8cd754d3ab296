// Facts that are computed from the server's records. Their wording is in `wording.ts`.

import { LIBRARIES } from './libraries';
import type {
  Cell,
  CellRef,
  Cluster,
  Counts,
  Holder,
  Job,
  Profile,
  Progress,
  SavedRun,
  Waiting,
  Workload,
  Range
} from './wire';

export type TaskState = keyof Counts;

/** Every task state, in the order that a progress bar shows them. */
export const STATES: readonly TaskState[] = [
  'finished',
  'failed',
  'cancelled',
  'running',
  'waiting'
];

/** Holders with the same form, label and cell, such as the actors of a pool. */
export type HolderGroup = readonly [Holder, ...Holder[]];

/** `Cluster.profile` of a cluster that was started from a dict. No request can name it. */
export const INLINE_PROFILE = 'custom';

/** A `Selection` with its default filled in. */
export interface Selected {
  readonly profile: string;
  readonly simulate: boolean;
  readonly size?: string | null;
  readonly time?: string | null;
}

export interface NotebookFacts {
  readonly path: string;
  readonly kernel: {
    /** Its kernel spec's name. */
    readonly name: string;
    readonly displayName: string;
    /** Null if JupyterLab doesn't know the kernel spec. */
    readonly isPython: boolean | null;
  } | null;
}

export function cellKey(cell: { kernel_id: string | undefined; cell_id: string }): string {
  return `${cell.kernel_id}/${cell.cell_id}`;
}

/** Unlike `cellKey`, this also tells programs apart, which have only a path. */
export function originKey(cell: CellRef): string {
  return cell.kernel_id ? cellKey(cell) : cell.path;
}

export function total(counts: Counts): number {
  return STATES.reduce((sum, state) => sum + counts[state], 0);
}

export function unfinished(counts: Counts): number {
  return counts.waiting + counts.running;
}

export function countStates(items: readonly { state: TaskState }[]): Counts {
  const counts = { waiting: 0, running: 0, finished: 0, failed: 0, cancelled: 0 };
  for (const { state } of items) {
    counts[state] += 1;
  }
  return counts;
}

export function addCounts(...terms: Counts[]): Counts {
  const counts = countStates([]);
  for (const state of STATES) {
    counts[state] = terms.reduce((sum, term) => sum + term[state], 0);
  }
  return counts;
}

export function isUnfinished({ state }: { state: TaskState }): boolean {
  return state === 'waiting' || state === 'running';
}

export function isApplication({ kind }: Workload): boolean {
  return LIBRARIES[kind].hasApplications === true;
}

/** Whether a workload is on its way to an end. An application that runs has arrived. */
export function isAdvancing(workload: Workload): boolean {
  return isApplication(workload) ? workload.state === 'waiting' : isUnfinished(workload);
}

export function hasFailure({ state, parts }: Workload): boolean {
  return state === 'failed' || parts.some(part => part.state === 'failed');
}

/** Whether work waits for something that won't come by itself. */
export function needsUser({ reason }: Waiting): boolean {
  return reason === 'infeasible' || reason === 'no_worker';
}

export function hasTasks(cell: Cell): boolean {
  return total(cell.counts) + total(cell.nested) > 0;
}

/** Counts what the task list has: a run's own and nested tasks, and its training runs' ranks. */
export function listedCounts(cell: Cell): Counts {
  const ranks = cell.workloads.flatMap(({ parts }) => parts).filter(({ rank }) => rank !== null);
  const own = { ...cell.counts, finished: cell.counts.finished - cell.unlisted };
  return addCounts(own, cell.nested, countStates(ranks));
}

export function hasTaskList(cell: Cell): boolean {
  return total(listedCounts(cell)) > 0;
}

/** Whether a run has a library's tasks that are not listed, but whose logs are offered. */
export function hasLibraryLogs(cell: Cell): boolean {
  return cell.workloads.some(({ kind }) => LIBRARIES[kind].hasTaskLogs);
}

/** Counts failed tasks, actors and parts. A workload that failed as a whole counts once. */
export function failureCount(cell: Cell): number {
  return cell.workloads.reduce(
    (sum, { state, parts }) => sum + (countStates(parts).failed || Number(state === 'failed')),
    cell.counts.failed + cell.nested.failed + cell.failed_actors
  );
}

/** Whether a run has unfinished tasks or workloads. Earlier runs of its cell don't count. */
export function isWorking(cell: Cell): boolean {
  return unfinished(cell.counts) + unfinished(cell.nested) > 0 || cell.workloads.some(isAdvancing);
}

/** Whether a run, or an earlier run of its cell, has yet to end. */
export function isInProgress(cell: Cell): boolean {
  return cell.cancellable || isWorking(cell);
}

/** Whether all has ended, but the workers of a failed or cancelled workload still hold resources. */
export function hasLeftovers(cell: Cell): boolean {
  return (
    cell.cancellable &&
    !isWorking(cell) &&
    !cell.earlier_runs.some(isWorking) &&
    cell.workloads.some(({ state }) => state === 'failed' || state === 'cancelled')
  );
}

/** The workload that stands for a run which has no tasks of its own, if one does. */
export function mainWorkload(cell: Cell): Workload | undefined {
  const { workloads } = cell;
  if (hasTasks(cell)) {
    return undefined;
  }
  return workloads.length === 1 ? workloads[0] : workloads.find(isAdvancing);
}

/** Counts a cell's unfinished tasks, including nested tasks and those of its earlier runs. */
export function inFlight(cell: Cell): number {
  return unfinished(cell.counts) + unfinished(cell.nested) + unfinished(cell.earlier);
}

/** Whether a run may have processes that only a forced cancel ends. */
export function hasProcesses(cell: Cell): boolean {
  return cell.counts.running + cell.nested.running > 0 || cell.workloads.length > 0;
}

/** Whether a cell has unfinished work, live actors or placement groups. */
export function hasLiveWork(cell: Cell): boolean {
  return isInProgress(cell) || cell.held.length > 0;
}

/** Whether one of Ray's libraries manages a holder, and would replace it if it were released. */
export function isManaged({ form }: Holder): boolean {
  return Object.hasOwn(LIBRARIES, form);
}

/** Returns the actor's id, if a task's id is that of an actor's creation. */
export function actorIdOf(taskId: string): string | null {
  return /^f{16}(.+)/.exec(taskId)?.[1] ?? null;
}

/** The reported numbers, apart from the two that a progress bar shows. */
export function ownMetrics({ metrics }: Pick<Progress, 'metrics'>): [string, number | null][] {
  return Object.entries(metrics).filter(([name]) => name !== 'done' && name !== 'total');
}

/** Each number of a run, with its range. One that a single task has reported has equal ends. */
export function numberRanges(cell: Cell): Range[] {
  const latest = { ...cell.workloads.at(-1)?.metrics, ...cell.metrics };
  return ownMetrics({ metrics: latest })
    .filter(([name]) => name !== 'step' || !cell.ranges.length)
    .map(([name, value]) => {
      const range = cell.ranges.find(one => one.name === name);
      return range ?? { name, low: value, high: value, count: 1 };
    });
}

export function isSavedJob(cell: Cell | SavedRun): boolean {
  return 'job' in cell && cell.job !== null;
}

export function isActiveJob(job: Job): boolean {
  return job.state === 'pending' || job.state === 'running';
}

export function groupHolders(holders: readonly Holder[]): HolderGroup[] {
  const groups = new Map<string, [Holder, ...Holder[]]>();
  for (const holder of holders) {
    const key = JSON.stringify([holder.form, holder.label, holder.cell && originKey(holder.cell)]);
    const group = groups.get(key);
    if (group) {
      group.push(holder);
    } else {
      groups.set(key, [holder]);
    }
  }
  return [...groups.values()];
}

/** Whether a cluster is what the selection starts. `profile` is the selected one, if it is known. */
export function isSelected(cluster: Cluster, selected: Selected, profile?: Profile): boolean {
  const simulated =
    selected.simulate || (profile?.available ? profile.simulated : cluster.simulated);
  return cluster.profile === selected.profile && cluster.simulated === simulated;
}

/** How many worker nodes a cluster has, or has asked for. */
export function wantedNodes({ worker_nodes }: Cluster): number {
  return worker_nodes.filter(({ state }) => state !== 'lost').length;
}

/** Whether a cluster has lost all its nodes to their time limit. */
export function isTimeUp({ error }: Cluster): boolean {
  return error?.code === 'time_up';
}

/** Whether a cluster is in its last ten minutes, or in the last quarter of a shorter time. */
export function isRunningOut({ expires_at, started_at }: Cluster, now: number): boolean {
  return expires_at !== null && expires_at - now < Math.min(600, (expires_at - started_at) / 4);
}
