import { expect, test } from 'vitest';

import { Notices } from '../../src/notices';
import { layOut } from '../../ui/details/lanes';
import { groupHolders } from '../../ui/records/facts';
import { duration, exactDuration, size } from '../../ui/records/format';
import type { Cell, GpuUsage, Task } from '../../ui/records/wire';
import { cellTitle, gpuName, holderName, profileLabel } from '../../ui/records/wording';
import { actor, cell, counts, profile } from './records';

function task(start: number | null, end: number | null, gpus: string[] = []): Task {
  return { started_at: start, ended_at: end, gpus, pid: 7, state: 'running' } as Task;
}

function shape(tasks: Task[]) {
  return layOut(tasks, 100).map(({ kind, id, rows }) => [
    `${kind} ${id}`,
    rows.map(row => row.length)
  ]);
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
    notices.update([cell(some)], now, 30).map(({ message }) => message);
  expect(at(90, { counts: counts({ finished: 1 }), ended_at: 80 })).toEqual([]);
  expect(at(1, { id: 'short', counts: counts({ running: 1 }) })).toEqual([]);
  expect(at(2, { id: 'short', counts: counts({ finished: 1 }), ended_at: 2 })).toEqual([]);

  expect(at(1, { id: 'long', counts: counts({ running: 3 }) })).toEqual([]);
  const failing = { id: 'long', counts: counts({ running: 2, failed: 1 }) };
  expect(at(40, failing)).toEqual(['demo.ipynb [4]: 1 failed, 2 running.']);
  expect(at(41, failing)).toEqual([]);
  const ended = { id: 'long', counts: counts({ finished: 2, failed: 1 }), ended_at: 50 };
  expect(at(50, ended)).toEqual(['demo.ipynb [4]: 2 finished, 1 failed after 50 s.']);
  expect(at(51, ended)).toEqual([]);
});

test('a run after a kernel restart is not mistaken for an earlier one with its number', () => {
  const notices = new Notices();
  notices.update([cell({ id: 'before', counts: counts({ running: 1 }) })], 1, 30);
  const after = cell({ id: 'after', counts: counts({ finished: 1 }), ended_at: 50 });
  expect(notices.update([after], 50, 30)).toEqual([]);
});

test("a pool's actors are named together", () => {
  const pending = { idle: false, pending: true };
  const holders = [...'AABB'].map(name => actor(name));
  holders.push(actor('B', pending), actor('C', pending));
  expect(groupHolders(holders).map(group => holderName(...group))).toEqual([
    '2 idle A actors',
    '3 B actors, 1 pending',
    'pending actor C'
  ]);
});

test.each([
  ['placement_group', '', '2 placement groups'],
  ['placement_group', 'my group', '2 placement groups my group'],
  ['actor_group', 'Trainer', '2 actor groups Trainer'],
  ['task', 'group_rows', 'group_rows × 2']
] as const)('two holders of the form %s with the label "%s" are %s', (form, label, expected) => {
  const kind = form === 'task' ? 'task' : 'placement_group';
  const holder = actor(label, { kind, form, name: 'unused', idle: false });
  expect(holderName(holder, holder)).toBe(expected);
});

test('a cell that called several methods of one class is named after the class', () => {
  const title = (...functions: [string, string | null][]) =>
    cellTitle(
      cell({
        functions: functions.map(([name, actor_class]) => ({ name, actor_class, counts: counts() }))
      })
    );
  expect(title(['A.f', 'A'])).toBe('A.f');
  expect(title(['A.f', 'A'], ['renamed', 'A'])).toBe('A');
  expect(title(['A.f', 'A'], ['g', null])).toBe('A.f, g');
  expect(title(['data.csv', null], ['data.json', null])).toBe('data.csv, data.json');
  expect(title()).toBe('Earlier run');
  expect(cellTitle(cell({ held: [...'AABC'].map(label => actor(label)) }))).toBe('A and 2 more');
});

test('a GPU has the number of nvidia-smi', () => {
  expect(gpuName({ id: 'GPU-5e1f', index: 3, mig_index: null } as GpuUsage)).toBe('GPU 3');
  expect(gpuName({ id: 'MIG-77aa', index: 1, mig_index: 0 } as GpuUsage)).toBe('GPU 1 MIG 0');
});

test.each([
  ['auto', { A10: 2, T4: 2 }, 'auto · 2xA10 + 2xT4'],
  ['auto', { T4: 4 }, 'auto · 4xT4'],
  ['mixed', { H100: 1, T4: 1 }, 'mixed · 1xH100 + 1xT4'],
  ['1xT4', { T4: 1 }, '1xT4 · 15 GB']
])('the profile %s with %o is listed as %s', (name, gpu_models, label) => {
  expect(profileLabel(profile(name, { gpu_models, gpu_memory: 15 * 2 ** 30 }))).toBe(label);
});

test('sizes and durations', () => {
  expect([0, 1536, 24 * 2 ** 30].map(size)).toEqual(['0 B', '1.5 KB', '24 GB']);
  expect([-1, 99, 100, 3599].map(duration)).toEqual(['0 s', '99 s', '2 min', '1 h 0 min']);
  expect([0.0123, 12.34].map(exactDuration)).toEqual(['12 ms', '12.3 s']);
  expect([59.97, 101, 135].map(exactDuration)).toEqual(['1 min 0 s', '1 min 41 s', '2 min 15 s']);
});
