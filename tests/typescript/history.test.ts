import { expect, test } from 'vitest';

import { mergeStacks } from '../../ui/details/flame';
import { dateInWords, savedLine } from '../../ui/history/wording';
import type { Frame, Job, SavedRun } from '../../ui/records/wire';
import { cell, counts } from './records';

const at = (day: number, hour: number, minute = 0) =>
  new Date(2026, 2, day, hour, minute).getTime() / 1000;

function saved(some: Partial<SavedRun>): SavedRun {
  const facts = { source: '', profile: '8xH100', simulated: false, existing: false, job: null };
  return {
    ...cell({ started_at: at(3, 23, 40) }),
    ...facts,
    is_live: false,
    saved_at: at(4, 0),
    ...some
  };
}

test('a date counts calendar days', () => {
  const dates = [at(4, 0, 5), at(3, 23, 40), at(2, 9)].map(time => dateInWords(time, at(4, 0, 10)));
  expect(dates).toEqual(['today 00:05', 'yesterday 23:40', 'Mar 2, 2026 09:00']);
});

test.each<[Partial<SavedRun>, string]>([
  [
    { counts: counts({ finished: 512, failed: 3 }), ended_at: at(4, 1, 54) },
    '2 h 14 min · 512 finished, 3 failed'
  ],
  [
    { counts: counts({ cancelled: 1 }), lost: 'It stopped.' },
    '20 min or more · cut off · 1 cancelled'
  ],
  [
    { job: { state: 'running' } as Job, partial: 'Disconnected.' },
    '20 min or more · outcome unknown'
  ],
  [
    { job: { state: 'failed' } as Job, state: 'failed', counts: counts({ finished: 1 }) },
    '20 min or more · failed · 1 finished'
  ]
])('a past run reads as what it was', (some, ending) => {
  expect(savedLine(saved(some), at(4, 9))).toBe(`Ran yesterday 23:40 on 8xH100 · ${ending}`);
});

test('a flame graph merges stacks that begin alike, the largest first', () => {
  const sample = (count: number, ...lines: number[]) => ({
    count,
    frames: lines.map(line => ({ function: 'f', file: 'a.py', line }) as Frame)
  });
  const [root, ...others] = mergeStacks([sample(3, 1, 2), sample(2, 1, 3), sample(2, 1, 3, 4)]);
  expect([root.count, others]).toEqual([7, []]);
  expect(root.children.map(({ frame, count }) => [frame.line, count])).toEqual([
    [3, 4],
    [2, 3]
  ]);
});
