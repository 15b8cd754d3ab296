import { configInWords, metricNames, splitConfigKeys } from '../../numbers/table';
import { countStates, isUnfinished } from '../../records/facts';
import { joinWithDots, metric, number } from '../../records/format';
import type { Counts, Part, Workload } from '../../records/wire';
import { countsInWords } from '../../records/wording';
import { MAX_VALUES_IN_A_LINE, amountInWords, statesInWords } from '../wording';

export function experimentInWords(workload: Workload): string {
  const best = !isUnfinished(workload) && bestInWords(workload.parts);
  return joinWithDots([trialsInWords(workload), best]);
}

/** Counts the trials by state. Returns null if some are not listed, or have yet to be created. */
export function trialCounts({ parts, total }: Workload): Counts | null {
  return parts.length > 0 && parts.length === total ? countStates(parts) : null;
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
  const caveat = best.state === 'failed' ? ', but that trial failed' : '';
  return `best ${config || best.name}${score}${caveat}`;
}
