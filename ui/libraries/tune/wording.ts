import { countStates, isUnfinished } from '../../records/facts';
import { joinWithDots, metric, number } from '../../records/format';
import type { Part, Workload } from '../../records/wire';
import { countsInWords } from '../../records/wording';
import { MAX_VALUES_IN_A_LINE, amountInWords, statesInWords } from '../wording';
import { metricNames, splitConfigKeys, trialCounts } from './table';

export function experimentInWords(workload: Workload): string {
  const best = !isUnfinished(workload) && bestInWords(workload.parts);
  return joinWithDots([trialsInWords(workload), best]);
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
