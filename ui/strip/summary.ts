// The lines that sum up a run, for its strip, the panel and notifications.

import { workloadInWords } from '../libraries/registry';
import { amountInWords, rangesInWords, workloadStatesInWords } from '../libraries/wording';
import { isApplication, isWorking, mainWorkload, total, unfinished } from '../records/facts';
import {
  duration,
  exactDuration,
  joinWithDots,
  number,
  plural,
  size,
  timeLeft
} from '../records/format';
import type { Cell, GpuUse } from '../records/wire';
import { countsInWords } from '../records/wording';

/** Says how each kind of a run's work stands, such as `1 finished · nested: 2 failed`. */
export function runInWords(cell: Cell): string {
  const main = mainWorkload(cell);
  // Without this word, a run whose own tasks all finished would begin with "finished".
  const failedBelow = cell.state === 'failed' && total(cell.counts) > 0 && !cell.counts.failed;
  return joinWithDots([
    failedBelow && 'failed',
    countsInWords(cell.counts, cell.reused),
    total(cell.nested) > 0 && `nested: ${countsInWords(cell.nested)}`,
    main && workloadInWords(main),
    workloadStatesInWords(cell.workloads.filter(workload => workload !== main)),
    failedActorsInWords(cell)
  ]);
}

/** For example `GPU time 12 min · busy 8 % · peak 3.1 GB of 80 GB`. */
export function gpuUseInWords({ seconds, utilization, peak_memory, memory }: GpuUse): string {
  return joinWithDots([
    `GPU time ${duration(seconds)}`,
    utilization !== null && `busy ${Math.round(utilization)} %`,
    peak_memory !== null && `peak ${size(peak_memory)}${memory ? ` of ${size(memory)}` : ''}`
  ]);
}

export function failedActorsInWords({ failed_actors }: Cell): string {
  return failed_actors > 0 ? `${plural(failed_actors, 'actor')} failed to start` : '';
}

/** The summary in a strip's first line. `now` is null if the record may be out of date. */
export function headline(cell: Cell, now: number | null): string {
  const { counts, started_at, ended_at } = cell;
  const main = mainWorkload(cell);
  if (!isWorking(cell)) {
    // The recorded end is that of the run's own tasks and workloads. An application has none.
    const hasEnd = ended_at && !total(cell.nested) && !cell.workloads.some(isApplication);
    const words = runInWords(cell);
    return joinWithDots([
      words,
      rangesInWords(cell),
      words && hasEnd && exactDuration(ended_at - started_at),
      cell.gpu_use && gpuUseInWords(cell.gpu_use)
    ]);
  }
  const all = total(counts);
  const hasOwnTasks = unfinished(counts) > 0;
  return joinWithDots([
    hasOwnTasks ? `${number(all - unfinished(counts))} of ${number(all)}` : runInWords(cell),
    cell.ranges.length > 0 && rangesInWords(cell),
    now && duration(now - started_at),
    now && timeLeft(hasOwnTasks ? cell.expected_end : (main?.expected_end ?? null), now)
  ]);
}

/** The summary of a cell or a program in the panel. */
export function entrySummary(cell: Cell): string {
  const earlier = total(cell.earlier);
  const failedRuns = cell.earlier_runs.filter(({ state }) => state === 'failed').length;
  const busyRuns = cell.earlier_runs.filter(isWorking).length;
  return joinWithDots([
    runInWords(cell),
    cell.pauses.length > 0 && `${number(cell.pauses.length)} paused`,
    isWorking(cell) && cell.done !== null && `reported ${amountInWords(cell)}`,
    earlier > 0 && `${number(earlier)} from an earlier run`,
    earlier === 0 && busyRuns > 0 && `${plural(busyRuns, 'earlier run')} unfinished`,
    failedRuns > 0 && `${plural(failedRuns, 'earlier run')} failed`,
    cell.lost
  ]);
}
