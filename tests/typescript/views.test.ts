import { expect, test } from 'vitest';

import { Notices } from '../../src/notices';
import { groupAlike, holderName, title } from '../../ui/cells';
import { layOut } from '../../ui/details/lanes';
import { duration, exactDuration, size } from '../../ui/format';
import type { Cell, Holder, Task } from '../../ui/wire';
import { cell, counts } from './records';

function task(start: number | null, end: number | null, gpus: string[] = []): Task {
  return { started_at: start, ended_at: end, gpus, pid: 7, state: 'running' } as Task;
}

function shape(tasks: Task[]) {
  return layOut(tasks, 100).map(({ label, rows }) => [label, rows.map(row => row.length)]);
}

test('a lane for each GPU or worker', () => {
  expect(
    shape([task(0, 1, ['10', '2']), task(1, null, ['2']), task(0, 1), task(null, null)])
  ).toEqual([
    ['GPU 2', [1, 1]],
    ['GPU 10', [1]],
    ['worker 7', [1]]
  ]);
});

test('many tasks share a row, unless they overlap', () => {
  const sequence = Array.from({ length: 20 }, (_, n) => task(n, n + 1, ['0']));
  expect(shape([...sequence, task(4.5, 6, ['0'])])).toEqual([['GPU 0', [20, 1]]]);
});

test('long work is announced at its first failure and at its end, and nothing else is', () => {
  const notices = new Notices();
  const at = (now: number, some: Partial<Cell>) =>
    notices.next(new Map([['k/c', cell(some)]]), now, 30).map(({ message }) => message);
  expect(at(90, { counts: counts({ finished: 1 }), ended_at: 80 })).toEqual([]);
  expect(at(1, { run_id: 2, counts: counts({ running: 1 }) })).toEqual([]);
  expect(at(2, { run_id: 2, counts: counts({ finished: 1 }), ended_at: 2 })).toEqual([]);

  expect(at(1, { run_id: 3, counts: counts({ running: 3 }) })).toEqual([]);
  const failing = { run_id: 3, counts: counts({ running: 2, failed: 1 }) };
  expect(at(40, failing)).toEqual(['demo.ipynb [4]: 1 failed, 2 running.']);
  expect(at(41, failing)).toEqual([]);
  const ended = { run_id: 3, counts: counts({ finished: 2, failed: 1 }), ended_at: 50 };
  expect(at(50, ended)).toEqual(['demo.ipynb [4]: 2 finished, 1 failed after 50 s.']);
  expect(at(51, ended)).toEqual([]);
});

test("a pool's actors are named together, and so are a class's methods", () => {
  const actor = (name: string, some: Partial<Holder> = {}) =>
    ({ kind: 'actor', name, count: 1, idle: true, cell: null, ...some }) as Holder;
  const pending = { idle: false, pending: true };
  const holders = [...'AABB'].map(name => actor(name));
  holders.push(actor('B', pending), actor('C', pending));
  expect(groupAlike(holders).map(alike => holderName(...alike))).toEqual([
    '2 idle A actors',
    '3 B actors, 1 pending',
    'pending actor C'
  ]);
  const group = actor('placement group', { kind: 'placement_group', idle: false });
  expect(holderName(group, group)).toBe('2 placement groups');
  const of = (...names: string[]) =>
    title(cell({ functions: names.map(name => ({ name, counts: counts() })) }));
  expect([of('A.f'), of('A.f', 'A.g'), of('A.f', 'g')]).toEqual(['A.f', 'A', 'A.f, g']);
});

test('sizes and durations', () => {
  expect([0, 1536, 24 * 2 ** 30].map(size)).toEqual(['0 B', '1.5 KB', '24 GB']);
  expect([-1, 99, 100, 3599].map(duration)).toEqual(['0 s', '99 s', '2 min', '1 h 0 min']);
  expect([0.0123, 12.34].map(exactDuration)).toEqual(['12 ms', '12.3 s']);
  expect([59.97, 101, 135].map(exactDuration)).toEqual(['1 min 0 s', '1 min 41 s', '2 min 15 s']);
});
