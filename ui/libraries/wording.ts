// The words for workloads and their parts. The results are only for display.

import { STATES, countStates, numberRanges, ownMetrics, total } from '../records/facts';
import { joinWithDots, metric, number, plural, rangeInWords } from '../records/format';
import type { Cell, Counts, Part, Progress, Workload } from '../records/wire';
import { countsInWords, workloadNoun } from '../records/wording';

export const MAX_VALUES_IN_A_LINE = 2;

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

/** For example `loss 0.017 to 0.95`. */
export function rangesInWords(cell: Cell): string {
  const shown = numberRanges({ ...cell, workloads: [] }).slice(0, MAX_VALUES_IN_A_LINE);
  return joinWithDots(shown.map(range => `${range.name} ${rangeInWords(range)}`));
}

export function partName(part: Part): string {
  return part.rank === null ? part.name : `Rank ${part.rank}`;
}

/** For example `5 trials finished` or `5 trials: 4 finished, 1 failed`. */
export function statesInWords(counts: Counts, noun: string): string {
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
