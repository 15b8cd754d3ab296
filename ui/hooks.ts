import { useEffect, useState } from 'react';

import { problemOf } from './failure';
import type { Problem } from './wire';

const REFRESH_MS = 1000;

/** The clock's time, redrawn each second while `isTicking`. */
export function useNow(clock: () => number, isTicking: boolean): number {
  const [, setTicks] = useState(0);
  useEffect(() => {
    const timer = isTicking ? setInterval(() => setTicks(n => n + 1), REFRESH_MS) : undefined;
    return () => clearInterval(timer);
  }, [isTicking]);
  return clock();
}

export interface Loaded<T> {
  value?: T;
  problem?: Problem;
}

/**
 * Load now and whenever `load` changes, and again each second while `isLive`.
 *
 * Ray's records lag the counts, so there is one more load a second after the work has ended.
 */
export function useLoad<T>(load: () => Promise<T>, isLive: boolean): Loaded<T> {
  const [loaded, setLoaded] = useState<Loaded<T>>({});
  useEffect(() => {
    let timer: ReturnType<typeof setTimeout> | undefined;
    let isCurrent = true;
    const run = async (again: boolean) => {
      const result = await load().then(
        value => ({ value }),
        error => ({ problem: problemOf(error) })
      );
      if (isCurrent) {
        setLoaded(result);
        timer = again ? setTimeout(() => void run(isLive), REFRESH_MS) : undefined;
      }
    };
    void run(true);
    return () => {
      isCurrent = false;
      clearTimeout(timer);
    };
  }, [load, isLive]);
  return loaded;
}
