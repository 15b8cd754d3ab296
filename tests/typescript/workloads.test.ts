import { expect, test } from 'vitest';

import { Notices } from '../../src/notices';
import { nearestPoint, plot } from '../../ui/common/plot';
import { columnsOf, notableFirst, sortRows, type Column } from '../../ui/numbers/table';
import { metric, rate } from '../../ui/records/format';
import type { Cell } from '../../ui/records/wire';
import { headline } from '../../ui/strip/summary';
import { cell, counts, part, workload } from './records';

const TRIALS = [
  part('t2', { state: 'finished', config: { lr: 1, size: 8 }, metrics: { loss: 10 } }),
  part('t10', { state: 'failed', config: { lr: 'auto', size: 8 }, metrics: { loss: null } }),
  part('t3', {
    state: 'finished',
    config: { lr: 0.1, size: 8 },
    metrics: { loss: 9 },
    mark: 'best'
  })
];

test.each<[Partial<Cell>, string]>([
  [
    { workloads: [workload('data', { done: 96, total: 320, rate: 1.43, expected_end: 190 })] },
    '96 of 320 rows · 1.4 a second · 10 s · about 3 min left'
  ],
  // The cell's own estimate is that of its tasks, and says nothing of a workload.
  [{ workloads: [workload('data', { done: 1 })], expected_end: 99 }, '1 row · 10 s'],
  [
    { workloads: [workload('train', { done: 40, parts: [part('a'), part('b')] })] },
    'running · 2 ranks · step 40 · 10 s'
  ],
  [
    { workloads: [workload('tune', { done: 3, total: 5, parts: TRIALS })] },
    '3 of 5 trials done · 1 failed · 10 s'
  ],
  [
    { workloads: [workload('tune', { done: 200, total: 300, parts: TRIALS })] },
    '200 of 300 trials done · at least 1 failed · 10 s'
  ],
  [
    { workloads: [workload('tune', { state: 'failed', total: 3, parts: TRIALS })], ended_at: 2 },
    '3 trials: 2 finished, 1 failed · best lr=0.1 with loss 9 · 2.0 s'
  ],
  [
    {
      workloads: [
        workload('tune', {
          state: 'failed',
          total: 2,
          parts: [TRIALS[0], { ...TRIALS[2], state: 'failed' }]
        })
      ]
    },
    '2 trials: 1 finished, 1 failed · best lr=0.1 with loss 9, but that trial failed'
  ],
  [
    {
      workloads: [workload('serve', { status: 'RUNNING', route: '/a', done: 1, total: 2 })],
      ended_at: 2
    },
    'running · /a · 1 of 2 replicas'
  ],
  [
    { workloads: Array(20).fill(workload('data', { state: 'finished' })), ended_at: 2 },
    '20 datasets finished · 2.0 s'
  ],
  [
    { state: 'failed', counts: counts({ finished: 1 }), nested: counts({ failed: 3 }) },
    'failed · 1 finished · nested: 3 failed'
  ],
  [{ state: 'failed', failed_actors: 2 }, '2 actors failed to start'],
  [
    { counts: counts({ finished: 1 }), metrics: { done: 4, total: 4, loss: 0.31 }, ended_at: 2 },
    '1 finished · loss 0.31 · 2.0 s'
  ]
])('a run is summed up in its own units (%#)', (some, expected) => {
  expect(headline(cell(some), 10)).toBe(expected);
});

test('the end of a long workload is announced with its outcome', () => {
  const notices = new Notices();
  notices.update([cell({ workloads: [workload('train')] })], 1, 30);
  const failed = cell({ state: 'failed', workloads: [workload('train', { state: 'failed' })] });
  expect(notices.update([failed], 50, 30)).toMatchObject([
    { type: 'error', message: 'demo.ipynb [4]: failed after 50 s.' }
  ]);
});

test('trials sort by any column, and those without a value come last', () => {
  const columns = columnsOf(TRIALS);
  expect(columns.map(({ key }) => key)).toEqual(['Trial', 'State', 'lr', 'loss']);
  const sorted = (column: Column, isDescending = false) =>
    sortRows(TRIALS, { column, isDescending }).map(({ name }) => name);
  expect(sorted(columns[0])).toEqual(['t2', 't3', 't10']);
  expect(sorted(columns[2])).toEqual(['t3', 't2', 't10']);
  expect(sorted(columns[3])).toEqual(['t3', 't2', 't10']);
  expect(sorted(columns[3], true)).toEqual(['t2', 't3', 't10']);
  const notable = notableFirst([...TRIALS, part('t4')]);
  expect(notable.map(({ name }) => name)).toEqual(['t3', 't4', 't2', 't10']);
});

test('a curve fills its box, whatever its values', () => {
  const at = (steps: number[], values: number[]) =>
    plot({ name: '', steps, values }, 106, 26).map(({ x, y }) => `${x},${y}`);
  expect(at([0, 1, 10], [4, 2, 0])).toEqual(['3,3', '13,13', '103,23']);
  expect(at([7], [1])).toEqual(['53,13']);
  expect(at([1, 2], [-1.7e308, 1.7e308])).toEqual(['3,23', '103,3']);
  const points = plot({ name: '', steps: [0, 1, 10], values: [4, 2, 0] }, 106, 26);
  expect([-5, 40, 70].map(x => nearestPoint(points, x).step)).toEqual([0, 1, 10]);
});

test('metrics and rates', () => {
  expect([0, 0.212345, -3e-5, 123456.7, 2e15, null].map(metric)).toEqual([
    '0',
    '0.2123',
    '-3e-5',
    '123,457',
    '2e+15',
    'not finite'
  ]);
  expect([0.02, 1234.5].map(rate)).toEqual(['1.2 a minute', '1,235 a second']);
});
