// The columns and the order of a tuning run's table.

import { countStates } from '../../records/facts';
import type { Counts, Part, Workload } from '../../records/wire';

export interface Column {
  readonly kind: 'name' | 'state' | 'config' | 'metric';
  /** The parameter's or metric's name, or else the heading. */
  readonly key: string;
}

export interface Order {
  readonly column: Column;
  readonly isDescending: boolean;
}

/** Counts the trials by state. Returns null if some are not listed, or have yet to be created. */
export function trialCounts({ parts, total }: Workload): Counts | null {
  return parts.length > 0 && parts.length === total ? countStates(parts) : null;
}

/** Names the trials' metrics. A trial's first curve is that of the objective, which comes first. */
export function metricNames(trials: readonly Part[]): string[] {
  const objective = trials.flatMap(({ curves }) => curves.slice(0, 1).map(({ name }) => name));
  return [...new Set([...objective, ...trials.flatMap(({ metrics }) => Object.keys(metrics))])];
}

/** Separates the parameters that differ between trials from those that all of them share. */
export function splitConfigKeys(trials: readonly Part[]): { varying: string[]; shared: string[] } {
  const keys = [...new Set(trials.flatMap(({ config }) => Object.keys(config)))];
  const isShared = (key: string) =>
    trials.length > 1 && trials.every(({ config }) => config[key] === trials[0]!.config[key]);
  return { varying: keys.filter(key => !isShared(key)), shared: keys.filter(isShared) };
}

export function columnsOf(trials: readonly Part[]): Column[] {
  return [
    { kind: 'name', key: 'Trial' },
    { kind: 'state', key: 'State' },
    ...splitConfigKeys(trials).varying.map((key): Column => ({ kind: 'config', key })),
    ...metricNames(trials).map((key): Column => ({ kind: 'metric', key }))
  ];
}

/** Returns undefined if the trial has no such parameter or metric. */
export function valueOf(trial: Part, { kind, key }: Column): Part['config'][string] | undefined {
  if (kind === 'name' || kind === 'state') {
    return trial[kind];
  }
  const values = kind === 'config' ? trial.config : trial.metrics;
  return Object.hasOwn(values, key) ? values[key] : undefined;
}

const COLLATOR = new Intl.Collator('en', { numeric: true });

/** Trials without a value come last in both directions, and numbers sort before text. */
export function sortTrials(trials: readonly Part[], { column, isDescending }: Order): Part[] {
  return [...trials].sort((first, second) => {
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
export function notableFirst(trials: readonly Part[]): Part[] {
  const place = ({ mark, state }: Part) => (mark === 'best' ? 0 : state === 'running' ? 1 : 2);
  return [...trials].sort((a, b) => place(a) - place(b));
}
