// Facts that are computed from the server's records. Their wording is in `wording.ts`.

import type { Cell, Cluster, Counts, Holder, Job, Profile } from './wire';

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

export function total(counts: Counts): number {
  return STATES.reduce((sum, state) => sum + counts[state], 0);
}

export function unfinished(counts: Counts): number {
  return counts.waiting + counts.running;
}

/** Counts a cell's unfinished tasks, including nested tasks and those of its earlier runs. */
export function inFlight(cell: Cell): number {
  return unfinished(cell.counts) + unfinished(cell.nested) + unfinished(cell.earlier);
}

/** Whether any of a cell's tasks is running, including nested tasks and those of earlier runs. */
export function hasRunningTasks(cell: Cell): boolean {
  return cell.counts.running + cell.nested.running + cell.earlier.running > 0;
}

/** Whether a cell has unfinished tasks, live actors or placement groups. */
export function hasLiveWork(cell: Cell): boolean {
  return inFlight(cell) > 0 || cell.held.length > 0;
}

export function isActiveJob(job: Job): boolean {
  return job.state === 'pending' || job.state === 'running';
}

export function groupHolders(holders: readonly Holder[]): HolderGroup[] {
  const groups = new Map<string, [Holder, ...Holder[]]>();
  for (const holder of holders) {
    const key = JSON.stringify([holder.form, holder.label, holder.cell && cellKey(holder.cell)]);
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
