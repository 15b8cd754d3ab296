import { rangesInWords } from '../libraries/wording';
import { duration, exactDuration, joinWithDots } from '../records/format';
import type { SavedRun } from '../records/wire';
import { cellTitle } from '../records/wording';
import { gpuUseInWords, runInWords } from '../strip/summary';

const DAY_MS = 24 * 3600 * 1000;

/** For example `today 09:05`, `yesterday 23:40` or `Mar 3, 2026 14:00`, in the browser's zone. */
export function dateInWords(time: number, now: number): string {
  const date = new Date(time * 1000);
  const midnight = (seconds: number) => new Date(seconds * 1000).setHours(0, 0, 0, 0);
  const daysAgo = Math.round((midnight(now) - midnight(time)) / DAY_MS);
  const day =
    ['today', 'yesterday'][daysAgo] ?? date.toLocaleDateString('en-US', { dateStyle: 'medium' });
  return `${day} ${date.toLocaleTimeString('en-GB', { timeStyle: 'short' })}`;
}

export function savedTitle(run: SavedRun): string {
  return run.job ? `Job ${run.job.name}` : cellTitle(run);
}

export function savedDuration({ started_at, ended_at, saved_at }: SavedRun): string {
  return ended_at
    ? exactDuration(ended_at - started_at)
    : `${duration(saved_at - started_at)} or more`;
}

/** The outcome in a word or two. */
export function savedState(run: SavedRun): string {
  if (run.lost) {
    return 'cut off';
  }
  return run.partial ? 'outcome unknown' : (run.job?.state ?? run.state);
}

export function savedOutcome(run: SavedRun): string {
  const [state, words] = [savedState(run), runInWords(run)];
  const needsState = (run.lost || run.job || run.is_live) && !words.startsWith(`${state} ·`);
  return joinWithDots([needsState && state, words]) || run.state;
}

export function savedCluster({ profile, simulated }: SavedRun): string {
  return simulated ? `${profile} (simulated)` : profile;
}

/** For example `Ran yesterday 23:40 on 8xH100 · 2 h 14 min · 512 finished, 3 failed`. */
export function savedLine(run: SavedRun, now: number): string {
  const verb = run.is_live ? 'Started' : 'Ran';
  return joinWithDots([
    `${verb} ${dateInWords(run.started_at, now)} on ${savedCluster(run)}`,
    savedDuration(run),
    savedOutcome(run),
    rangesInWords(run),
    run.gpu_use && gpuUseInWords(run.gpu_use)
  ]);
}
