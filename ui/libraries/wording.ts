// The words for workloads and their parts. Like `../wording.ts`, the results are only for display.

import { STATES, countStates, isUnfinished, ownMetrics, total } from '../records/facts';
import { joinWithDots, metric, number, plural, rate } from '../records/format';
import type { Counts, Part, Progress, Workload } from '../records/wire';
import { countsInWords, gpuList, workloadNoun } from '../records/wording';
import { metricNames, splitConfigKeys, trialCounts } from './table';

const MAX_VALUES_IN_A_LINE = 2;

/** For example `96 of 320 rows`. `noun` is singular, and may be empty. */
export function amountInWords({ done, total }: Progress, noun = ''): string {
  const format = (count: number) => (noun ? plural(count, noun) : number(count));
  if (done === null) {
    return '';
  }
  return total === null ? format(done) : `${number(done)} of ${format(total)}`;
}

export function metricsInWords(progress: Progress): string {
  const shown = ownMetrics(progress).slice(0, MAX_VALUES_IN_A_LINE);
  return joinWithDots(shown.map(([name, value]) => `${name} ${metric(value)}`));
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

export function configInWords({ config }: Part, keys: readonly string[]): string {
  return keys
    .filter(key => Object.hasOwn(config, key))
    .map(key => `${key}=${configValue(config[key]!)}`)
    .join(', ');
}

export function partName(part: Part): string {
  return part.rank === null ? part.name : `Rank ${part.rank}`;
}

function rowsInWords(work: Workload | Part): string {
  const isFinished = work.state === 'finished';
  return joinWithDots([
    amountInWords(isFinished ? { ...work, total: null } : work, 'row'),
    work.state === 'running' && work.rate && rate(work.rate)
  ]);
}

function stepInWords({ done, total }: Progress): string {
  return done ? `step ${number(done)}${total === null ? '' : ` of ${number(total)}`}` : '';
}

/** Describes a part in a line. `kind` is that of its workload, or null for a `distributed` rank. */
export function partInWords(part: Part, kind: Workload['kind'] | null): string {
  const { state, node } = part;
  const gpus = gpuList(part.gpus);
  switch (kind) {
    case 'data': {
      const rows = rowsInWords(part);
      return joinWithDots([rows, (state !== 'running' || !rows) && state, gpus]);
    }
    case 'serve':
      return joinWithDots([amountInWords(part, 'replica'), state === 'failed' && state, gpus]);
    default: {
      const progress = kind === 'train' ? stepInWords(part) : amountInWords(part);
      return joinWithDots([state, progress, node, gpus]);
    }
  }
}

/** Describes a workload in a line, without its title. */
export function workloadInWords(workload: Workload): string {
  const { state, parts } = workload;
  const hasEnded = !isUnfinished(workload);
  switch (workload.kind) {
    case 'data': {
      const rows = rowsInWords(workload);
      return joinWithDots([(state !== 'running' || !rows) && state, rows]);
    }
    case 'train':
      return joinWithDots([
        state,
        parts.length > 0 && plural(parts.length, 'rank'),
        stepInWords(workload),
        hasEnded && state !== 'failed' && metricsInWords(workload)
      ]);
    case 'tune':
      return joinWithDots([trialsInWords(workload), hasEnded && bestInWords(parts)]);
    case 'serve': {
      const status = workload.status.toLowerCase().replaceAll('_', ' ');
      // Without a status, the state is that of the call which deployed it.
      const outcome = state === 'finished' ? 'no longer listed by Serve' : state;
      return joinWithDots([status || outcome, workload.route, amountInWords(workload, 'replica')]);
    }
  }
}

function trialsInWords(workload: Workload): string {
  const { state, done } = workload;
  const counts = trialCounts(workload);
  if (counts) {
    return isUnfinished(workload)
      ? countsInWords(counts)
      : joinWithDots([!counts[state] && state, statesInWords(counts, 'trial')]);
  }
  const { finished, failed } = countStates(workload.parts);
  const areEndedListed = finished + failed === done;
  return joinWithDots([
    (state !== 'running' || done === null) && state,
    done !== null && `${amountInWords(workload, 'trial')} done`,
    failed > 0 && `${areEndedListed ? '' : 'at least '}${number(failed)} failed`
  ]);
}

function bestInWords(trials: readonly Part[]): string {
  const best = trials.find(({ mark }) => mark === 'best');
  if (!best) {
    return '';
  }
  const { varying } = splitConfigKeys(trials);
  // A few of many parameters would not identify the trial.
  const config = varying.length <= MAX_VALUES_IN_A_LINE && configInWords(best, varying);
  const [name] = metricNames([best]);
  const score = name === undefined ? '' : ` with ${name} ${metric(best.metrics[name] ?? null)}`;
  return `best ${config || best.name}${score}`;
}

/** For example `5 trials finished` or `5 trials: 4 finished, 1 failed`. */
function statesInWords(counts: Counts, noun: string): string {
  const onlyState = STATES.find(state => counts[state] === total(counts));
  return plural(total(counts), noun) + (onlyState ? ` ${onlyState}` : `: ${countsInWords(counts)}`);
}

/** For example `5 datasets: 4 finished, 1 failed · 1 training run finished`. */
export function workloadStatesInWords(workloads: readonly Workload[]): string {
  return joinWithDots(
    [...new Set(workloads.map(({ kind }) => kind))].map(kind => {
      const ofKind = workloads.filter(workload => workload.kind === kind);
      return statesInWords(countStates(ofKind), workloadNoun(kind));
    })
  );
}

/** For example `2 datasets`, or `3 workloads` if their kinds differ. Empty if there are none. */
export function workloadCountInWords(workloads: readonly Workload[]): string {
  const [first] = workloads;
  if (!first) {
    return '';
  }
  const areAlike = workloads.every(({ kind }) => kind === first.kind);
  return plural(workloads.length, areAlike ? workloadNoun(first.kind) : 'workload');
}
