import { number, plural } from './format';
import type { Cell, CellRef, Counts, Holder } from './wire';

export type TaskState = keyof Counts;

/** In the order that a bar shows them. */
export const STATES: readonly TaskState[] = [
  'finished',
  'failed',
  'cancelled',
  'running',
  'waiting'
];

/** Holders that a user can't tell apart, such as a pool's actors. */
export type Alike = readonly [Holder, ...Holder[]];

export interface CellActions {
  cancel(cell: CellRef, force: boolean, taskId?: string): void;
  release(holders: Alike): void;
  reveal(cell: CellRef): void;
}

export function cellKey(cell: { kernel_id: string | undefined; cell_id: string }): string {
  return `${cell.kernel_id}/${cell.cell_id}`;
}

export function fileName(path: string): string {
  return path.slice(path.lastIndexOf('/') + 1);
}

export function cellName(cell: CellRef): string {
  const count = cell.execution_count;
  return fileName(cell.path) + (count === null ? '' : ` [${count}]`);
}

export function total(counts: Counts): number {
  return STATES.reduce((sum, state) => sum + counts[state], 0);
}

export function unfinished(counts: Counts): number {
  return counts.waiting + counts.running;
}

/** Tasks that are still to end: the latest run's, nested ones, and earlier runs'. */
export function inFlight(cell: Cell): number {
  return unfinished(cell.counts) + unfinished(cell.nested) + unfinished(cell.earlier);
}

export function countsInWords(counts: Counts): string {
  return STATES.filter(state => counts[state])
    .map(state => `${number(counts[state])} ${state}`)
    .join(', ');
}

/** The functions that a cell ran, or else what it created. */
export function title(cell: Cell): string {
  const names = [...new Set((cell.functions.length ? cell.functions : cell.held).map(f => f.name))];
  const classes = new Set(names.map(name => name.replace(/\.\w+$/, '')));
  if (names.length > 1 && classes.size === 1) {
    return [...classes].join();
  }
  if (names.length > 2) {
    return `${names[0]} and ${names.length - 1} more`;
  }
  return names.join(', ') || 'Earlier run';
}

export function isInfeasible(cell: Cell): boolean {
  return cell.waiting.some(({ reason }) => reason === 'infeasible');
}

export function groupAlike(holders: readonly Holder[]): Alike[] {
  const groups = new Map<string, [Holder, ...Holder[]]>();
  for (const holder of holders) {
    const key = `${holder.kind}/${holder.name}/${holder.cell ? cellKey(holder.cell) : ''}`;
    if (!groups.get(key)?.push(holder)) {
      groups.set(key, [holder]);
    }
  }
  return [...groups.values()];
}

export function holderName(...holders: Alike): string {
  const [{ kind, name }] = holders;
  const all = holders.reduce((sum, { count }) => sum + count, 0);
  const pending = holders.filter(holder => holder.pending).length;
  const isPending = pending === holders.length;
  const state = isPending ? 'pending ' : holders.every(({ idle }) => idle) ? 'idle ' : '';
  const some = pending && !isPending ? `, ${number(pending)} pending` : '';
  if (all === 1) {
    return `${state}${kind === 'actor' ? 'actor ' : ''}${name}`;
  }
  if (kind === 'task') {
    return `${name} × ${number(all)}`;
  }
  const many = kind === 'actor' ? `${name} actors` : name.replace('group', 'groups');
  return `${number(all)} ${state}${many}${some}`;
}

export function gpuList(labels: readonly string[]): string {
  return labels.length > 2
    ? plural(labels.length, 'GPU')
    : labels.map(l => `GPU ${l}`).join(' and ');
}
