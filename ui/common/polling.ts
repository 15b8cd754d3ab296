import { Poll } from '@lumino/polling';

import type { Problem } from '../records/wire';
import { toProblem } from './errors';

/** The outcome of a request. Both fields are missing until the request has been answered. */
export interface Loaded<T> {
  value?: T;
  problem?: Problem;
}

export function attempt<T>(load: () => Promise<T>): Promise<Loaded<T>> {
  return load().then(
    value => ({ value }),
    error => ({ problem: toProblem(error) })
  );
}

/** Call `factory` now, and a second after each call ends. This pauses while the tab is hidden. */
export function pollEverySecond(name: string, factory: () => Promise<void>): Poll {
  return new Poll({ name: `raylab-ext:${name}`, factory, frequency: { interval: 1000 } });
}

/**
 * Call `load` now, and again each second if `isLive`, until the returned poll is disposed.
 *
 * Work that has ended is loaded twice, because Ray's records arrive later than the cell's counts.
 */
export function pollLoad<T>(
  load: () => Promise<T>,
  isLive: boolean,
  onLoaded: (loaded: Loaded<T>) => void
): Poll {
  let loadCount = 0;
  const poll = pollEverySecond('load', async () => {
    const loaded = await attempt(load);
    if (poll.isDisposed) {
      return;
    }
    onLoaded(loaded);
    loadCount += 1;
    if (!isLive && loadCount === 2) {
      poll.dispose();
    }
  });
  return poll;
}
