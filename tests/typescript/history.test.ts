import { expect, test } from 'vitest';

import { distinctCalls } from '../../ui/details/calls';
import { mergeStacks } from '../../ui/usage/stacks';
import { dateInWords, savedLine } from '../../ui/history/wording';
import { findLine } from '../../ui/records/lines';
import type { Frame, Job, SavedRun, Task } from '../../ui/records/wire';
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

test.each<[string, Partial<Frame>, string, number | null]>([
  ['is where it was', {}, 'def f(x):\n    return x[0]', 2],
  ['has moved down', {}, '# Two\n# more\ndef f(x):\n    return x[0]', 4],
  ['was changed', {}, 'def f(x):\n    return x[1]', null],
  ['was copied', {}, 'if x:\n    return x[0]\nreturn x[0]', null],
  ['is the second of two', { equal_lines: [1, 2] }, '\nreturn x[0]\nreturn x[0]', 3],
  ['was one of two', { equal_lines: [1, 2] }, 'return x[1]\nreturn x[0]', null],
  ['has a secret', { source: 'f(token="***")' }, '\n\nf(token="abc")', 3],
  ['has no known text', { source: '' }, 'x = 1\n', null]
])("a traceback's line that %s", (_, some, code, expected) => {
  const frame = { line: 2, source: 'return x[0]', equal_lines: [], ...some } as Frame;
  expect(findLine(frame, code)).toBe(expected);
});

test('long calls show what tells them apart', () => {
  const calls = (...texts: (string | null)[]) =>
    distinctCalls(texts.map(text => ({ name: 'fit', arguments: text }) as Task));
  const long = (lr: number) => `cfg=Cfg(model='resnet50', epochs=10, lr=${lr}), verbose=True`;
  expect(calls(long(1), long(2), null)).toEqual(['fit(…, lr=1, …)', 'fit(…, lr=2, …)', 'fit']);
  expect(calls(long(1), long(1))).toEqual([`fit(${long(1)})`, `fit(${long(1)})`]);
  expect(calls('a=1, b=2', 'a=1, b=3')).toEqual(['fit(a=1, b=2)', 'fit(a=1, b=3)']);
});
