import { afterEach, beforeEach, expect, test, vi } from 'vitest';

import { RequestError } from '../../ui/common/errors';
import { pollLoad } from '../../ui/common/polling';

beforeEach(() => vi.useFakeTimers());
afterEach(() => vi.useRealTimers());

test('live work is loaded each second, even after a failure, until disposal', async () => {
  const failure = new RequestError({ code: 'unreachable', message: 'No.' });
  const load = vi.fn().mockRejectedValueOnce(failure).mockResolvedValue('log');
  const onLoaded = vi.fn();
  const poll = pollLoad(load, true, onLoaded);
  await vi.advanceTimersByTimeAsync(2500);
  expect(onLoaded.mock.calls.flat()).toEqual([
    { problem: failure.problem },
    { value: 'log' },
    { value: 'log' }
  ]);
  poll.dispose();
  await vi.runAllTimersAsync();
  expect(load).toHaveBeenCalledTimes(3);
});

test('work that has ended is loaded at once, and one more time a second later', async () => {
  const onLoaded = vi.fn();
  pollLoad(async () => 'log', false, onLoaded);
  await vi.advanceTimersByTimeAsync(900);
  expect(onLoaded).toHaveBeenCalledTimes(1);
  await vi.runAllTimersAsync();
  expect(onLoaded).toHaveBeenCalledTimes(2);
});

test('a slow load is not repeated, and its result is dropped after disposal', async () => {
  const load = vi.fn(() => new Promise(resolve => setTimeout(resolve, 5000)));
  const onLoaded = vi.fn();
  const poll = pollLoad(load, true, onLoaded);
  await vi.advanceTimersByTimeAsync(4000);
  poll.dispose();
  await vi.runAllTimersAsync();
  expect(load).toHaveBeenCalledTimes(1);
  expect(onLoaded).not.toHaveBeenCalled();
});
