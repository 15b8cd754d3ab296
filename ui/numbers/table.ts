// The rows, the columns and the order of a table of trials or tasks.

import { exactDuration, metric, size } from '../records/format';
import type { Part, Task } from '../records/wire';
import { taskName } from '../records/wording';

/** How each measurement is shown, by its heading. */
export const MEASUREMENTS = { time: exactDuration, 'peak RAM': size, 'peak GPU': size };

export interface Row extends Pick<Part, 'name' | 'state' | 'config' | 'metrics' | 'curves'> {
  readonly mark?: Part['mark'];
  readonly measured?: Record<keyof typeof MEASUREMENTS, number | null>;
}

export interface Column {
  readonly kind: 'name' | 'state' | 'config' | 'metric' | 'measured';
  /** The parameter's or metric's name, or else the heading. */
  readonly key: string;
}

export interface Order {
  readonly column: Column;
  readonly isDescending: boolean;
}

export function taskRow(task: Task, now: number): Row & { task: Task } {
  const { started_at, state } = task;
  const end = task.ended_at ?? (state === 'running' ? now : null);
  const time = started_at && end && Math.max(0, end - started_at);
  const measured = { time, 'peak RAM': task.peak_memory, 'peak GPU': task.peak_gpu_memory };
  return { ...task, name: taskName(task), measured, task };
}

/**
 * Gives one row for the calls of several runs that have equal arguments. Each number gets a column
 * for each run, named with that run's label. Repeats of one call are matched in their order.
 */
export function pairedRows(runs: readonly Task[][], labels: readonly string[]): Row[] {
  const calls = new Map<string, (Task | undefined)[]>();
  runs.forEach((tasks, side) => {
    const repeats = new Map<string, number>();
    for (const task of tasks) {
      const call = JSON.stringify([task.name, task.arguments]);
      repeats.set(call, (repeats.get(call) ?? 0) + 1);
      const key = `${call} ${repeats.get(call)}`;
      const sides = calls.get(key) ?? runs.map(() => undefined);
      sides[side] = task;
      calls.set(key, sides);
    }
  });
  const names = [...new Set(runs.flat().flatMap(({ metrics }) => Object.keys(metrics)))];
  return [...calls.values()].map(sides => {
    const known = sides.filter(task => task !== undefined);
    const { name, config } = known[0]!;
    const state = known.find(task => task.state !== 'finished')?.state ?? 'finished';
    const values = names.flatMap(number =>
      sides.flatMap((task, side) =>
        task && Object.hasOwn(task.metrics, number)
          ? [[`${number} ${labels[side]}`, task.metrics[number]]]
          : []
      )
    );
    return { name, state, config, metrics: Object.fromEntries(values), curves: [] };
  });
}

/** Names the rows' metrics. A trial's first curve is that of the objective, which comes first. */
export function metricNames(rows: readonly Row[]): string[] {
  const objective = rows.flatMap(({ curves }) => curves.slice(0, 1).map(({ name }) => name));
  return [...new Set([...objective, ...rows.flatMap(({ metrics }) => Object.keys(metrics))])];
}

/** Separates the parameters that differ between rows from those that all of them share. */
export function splitConfigKeys(rows: readonly Row[]): { varying: string[]; shared: string[] } {
  const keys = [...new Set(rows.flatMap(({ config }) => Object.keys(config)))];
  const isShared = (key: string) =>
    rows.length > 1 && rows.every(({ config }) => config[key] === rows[0]!.config[key]);
  return { varying: keys.filter(key => !isShared(key)), shared: keys.filter(isShared) };
}

export function columnsOf(rows: readonly Row[], noun = 'Trial'): Column[] {
  const measured = Object.keys(MEASUREMENTS).map((key): Column => ({ kind: 'measured', key }));
  return [
    { kind: 'name', key: noun },
    { kind: 'state', key: 'State' },
    ...splitConfigKeys(rows).varying.map((key): Column => ({ kind: 'config', key })),
    ...metricNames(rows).map((key): Column => ({ kind: 'metric', key })),
    ...measured.filter(column => rows.some(row => valueOf(row, column)))
  ];
}

/** Returns undefined if the row has no such parameter or metric. */
export function valueOf(row: Row, { kind, key }: Column): Part['config'][string] | undefined {
  if (kind === 'name' || kind === 'state') {
    return row[kind];
  }
  const values: Row['config'] = {
    config: row.config,
    metric: row.metrics,
    measured: row.measured ?? {}
  }[kind];
  return Object.hasOwn(values, key) ? values[key] : undefined;
}

const COLLATOR = new Intl.Collator('en', { numeric: true });

/** Rows without a value come last in both directions, and numbers sort before text. */
export function sortRows<R extends Row>(rows: readonly R[], { column, isDescending }: Order): R[] {
  return [...rows].sort((first, second) => {
    const [a, b] = [valueOf(first, column) ?? null, valueOf(second, column) ?? null];
    if (a === null || b === null) {
      return Number(a === null) - Number(b === null);
    }
    const difference =
      typeof a === 'number' && typeof b === 'number'
        ? a - b
        : Number(typeof b === 'number') - Number(typeof a === 'number') ||
          COLLATOR.compare(String(a), String(b));
    return isDescending ? -difference : difference;
  });
}

/** Puts the best trial first and those that run next, so that the first of many pages has them. */
export function notableFirst<R extends Row>(rows: readonly R[]): R[] {
  const place = ({ mark, state }: Row) => (mark === 'best' ? 0 : state === 'running' ? 1 : 2);
  return [...rows].sort((a, b) => place(a) - place(b));
}

export function configValue(value: Part['config'][string]): string {
  if (typeof value === 'boolean') {
    return value ? 'True' : 'False';
  }
  if (typeof value === 'number' && !Number.isInteger(value)) {
    return metric(value);
  }
  return String(value ?? 'None');
}

export function configInWords({ config }: Row, keys: readonly string[]): string {
  return keys
    .filter(key => Object.hasOwn(config, key))
    .map(key => `${key}=${configValue(config[key]!)}`)
    .join(', ');
}
