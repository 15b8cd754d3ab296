import { useEffect, useState } from 'react';

import { attempt, pollEverySecond, pollLoad, type Loaded } from './polling';

/** Returns the clock's time, and renders the component again each second while `isTicking`. */
export function useNow(clock: () => number, isTicking: boolean): number {
  const [, setTicks] = useState(0);
  useEffect(() => {
    if (!isTicking) {
      return;
    }
    const poll = pollEverySecond('clock', async () => setTicks(ticks => ticks + 1));
    return () => poll.dispose();
  }, [isTicking]);
  return clock();
}

/** Returns the latest result of `pollLoad`, which starts again whenever an argument changes. */
export function useLoad<T>(load: () => Promise<T>, isLive: boolean): Loaded<T> {
  const [loaded, setLoaded] = useState<Loaded<T>>({});
  useEffect(() => {
    const poll = pollLoad(load, isLive, setLoaded);
    return () => poll.dispose();
  }, [load, isLive]);
  return loaded;
}

/** Calls `load` once, and again whenever it changes. The previous result stays until then. */
export function useLoadOnce<T>(load: () => Promise<T>): Loaded<T> {
  const [loaded, setLoaded] = useState<Loaded<T>>({});
  useEffect(() => {
    let isCurrent = true;
    void attempt(load).then(result => isCurrent && setLoaded(result));
    return () => {
      isCurrent = false;
    };
  }, [load]);
  return loaded;
}
