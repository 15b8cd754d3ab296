import { Poll } from '@lumino/polling';
import { afterEach, expect, test, vi } from 'vitest';

import type { Cluster } from '../../ui/records/wire';
import { cell } from './records';
import { connect, type FakeSocket } from './socket';

afterEach(() => {
  vi.useRealTimers();
  vi.restoreAllMocks();
});

test('changes apply to the snapshot, and what did not change keeps its identity', async () => {
  const { model, sockets } = await connect();
  const cells = ['a', 'b', 'c'].map(cell_id => cell({ cell_id }));
  sockets[0].deliver({ type: 'snapshot', cells, clusters: [{ id: 'local' } as Cluster] });
  const before = model.state;
  sockets[0].deliver({ cells: [cell({ cell_id: 'b', run_id: 2 })], removed: [cells[2]], now: 50 });
  expect([...model.state.cells.values()].map(c => c.run_id)).toEqual([1, 2]);
  expect(model.state.cells.get('k/a')).toBe(before.cells.get('k/a'));
  expect(model.state.clusters).toBe(before.clusters);
  expect(model.now()).toBeCloseTo(50, -1);
  sockets[0].deliver({ type: 'snapshot', clusters: [] });
  expect([model.state.cells.size, model.state.clusters]).toEqual([0, []]);
});

/** Close the latest socket, and return how many seconds pass until the next one is opened. */
async function secondsToReconnect(sockets: FakeSocket[]): Promise<number> {
  const start = Date.now();
  const count = sockets.length;
  sockets.at(-1)!.close();
  await vi.runAllTimersAsync();
  expect(sockets).toHaveLength(count + 1);
  return (Date.now() - start) / 1000;
}

test('the delay before reconnecting grows up to a limit, and a message resets it', async () => {
  vi.useFakeTimers();
  // Poll picks each delay at random from a range. This makes it pick the longest.
  vi.spyOn(Math, 'random').mockReturnValue(1 - 1e-9);
  const { model, sockets } = await connect();
  sockets[0].deliver({ type: 'snapshot' });
  const delays = [];
  for (let attempt = 0; attempt < 5; attempt++) {
    delays.push(await secondsToReconnect(sockets));
  }
  expect(delays).toEqual([0.5, 2, 8, 15, 15]);
  expect(model.state.connection).toBe('lost');

  sockets.at(-1)!.deliver({ type: 'snapshot' });
  expect(model.state.connection).toBe('open');
  expect(await secondsToReconnect(sockets)).toBe(0.5);
});

test('a hidden tab keeps reconnecting', async () => {
  vi.useFakeTimers();
  vi.spyOn(Poll.prototype as unknown as { hidden: boolean }, 'hidden', 'get').mockReturnValue(true);
  const { sockets } = await connect();
  for (let attempt = 0; attempt < 4; attempt++) {
    await secondsToReconnect(sockets);
  }
});

test.each(['open', 'lost'])('a model that is disposed while %s opens no socket', async state => {
  vi.useFakeTimers();
  const { model, sockets } = await connect();
  sockets[0].deliver({ type: 'snapshot' });
  if (state === 'lost') {
    sockets[0].close();
    await vi.advanceTimersByTimeAsync(1);
  }
  model.dispose();
  await vi.runAllTimersAsync();
  expect(sockets).toHaveLength(1);
});
