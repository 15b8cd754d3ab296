import { createElement, type ReactElement } from 'react';
import { renderToStaticMarkup } from 'react-dom/server';
import { expect, test } from 'vitest';

import type { CellActions } from '../../ui/common/actions';
import { Queue } from '../../ui/panel/Queue';
import type { Cell, Waiting } from '../../ui/records/wire';
import { Strip } from '../../ui/strip/Strip';
import { actor, cell, cluster, counts, part, workload } from './records';

// JupyterLab's components need a browser even to be imported.
const actions = { detailSource: () => ({ dashboardUrl: '/ray/' }) } as unknown as CellActions;
const clock = () => 10;
const RUNNING = counts({ running: 1 });

/** Returns a view's text, and the accessible names of its enabled buttons and its links. */
function render(element: ReactElement): { text: string; controls: string[] } {
  const markup = renderToStaticMarkup(element).replaceAll('&#x27;', "'");
  const toText = (html: string) => html.replace(/<[^>]*>/g, '');
  const controls = [...markup.matchAll(/<(button|a)\b([^>]*)>(.*?)<\/\1>/g)]
    .filter(([, , attributes]) => !attributes.includes('disabled'))
    .map(([, , attributes, body]) => /aria-label="(.*?)"/.exec(attributes)?.[1] ?? toText(body));
  return { text: toText(markup), controls };
}

function strip(some: Partial<Cell>, isOpen = false) {
  const props = { cell: cell(some), actions, clock, isStale: false, isOpen, setIsOpen() {} };
  return render(createElement(Strip, props));
}

function busy(some: Partial<Waiting> = {}): Waiting {
  return { reason: 'busy', count: 1, message: 'Waiting.', name: 'f', holders: [], ...some };
}

function tasksOf(name: string, own = RUNNING): Partial<Cell> {
  return { counts: own, functions: [{ name, actor_class: null, counts: own }] };
}

test('reused results are counted apart, and have no task list', () => {
  const saved = { reused: 9, unlisted: 9 };
  const live = strip({ ...tasksOf('embed', counts({ finished: 11, running: 1 })), ...saved });
  expect(live.text).toContain('9 reused 2 finished 1 running');
  const ended = strip({
    ...tasksOf('embed', counts({ finished: 9 })),
    ...saved,
    state: 'finished'
  });
  expect(ended.text).toContain('9 reused');
  expect(ended.text).not.toContain('finished');
  expect(ended.controls).toEqual([]);
});

test('a finished workload is one line until it is opened', () => {
  const parts = [part('Embed', { state: 'finished', done: 8 })];
  const workloads = [workload('data', { state: 'finished', done: 8, parts })];
  expect(strip({ workloads }).text.trim()).toBe('Datafinished · 8 rows');
  expect(strip({ workloads }, true).text).toContain('Embed8 rows · finished');
});

test('Cancel follows the record, and what is left of a workload needs force', () => {
  expect(strip({ ...tasksOf('f'), cancellable: false }).controls).toEqual(['Details of f']);
  const left = strip({ cancellable: true, workloads: [workload('train', { state: 'cancelled' })] });
  expect(left.controls).toContain("Force stop this cell's tasks");
  expect(left.text).toContain('Some of its workers still hold resources.');
});

test('a silent or failed rank is pointed out in a closed strip, however many ranks there are', () => {
  const ranks = Array.from({ length: 10 }, (_, rank) => part('', { rank, task_id: `${rank}` }));
  Object.assign(ranks[8], { state: 'failed', error: 'KeyError: 8' });
  Object.assign(ranks[9], { mark: 'silent', note: 'No progress.', stack_url: 'stack' });
  for (const some of [
    { ...tasksOf('f'), ranks },
    { workloads: [workload('train', { parts: ranks })] }
  ]) {
    const { text, controls } = strip(some);
    expect(text).toMatch(/Rank 8: KeyError: 8.*No progress\./);
    expect(controls).toEqual(
      expect.arrayContaining(['Log of Rank 8', 'Log of Rank 9', 'Stack of Rank 9', 'and 6 more'])
    );
  }
});

test('a failure below the cell leads to the Errors tab', () => {
  const some = { state: 'failed', failed_actors: 1 } as const;
  expect(strip(some).controls).toEqual(['Details of Actor', 'Errors']);
  expect(strip({ ...some, nested: counts({ failed: 3 }) }, true).controls).toContain('Errors (4)');
});

test("a library's holder is never released, and an application can be deleted", () => {
  const holders = [
    actor('chat', { form: 'serve', deletable: true }),
    actor('d', { form: 'data' }),
    actor('Model')
  ];
  expect(strip({ ...tasksOf('f'), waiting: [busy({ holders })] }).controls.slice(2)).toEqual([
    'Release Model',
    'Delete chat'
  ]);
});

test('the fifth reason is counted', () => {
  expect(strip({ ...tasksOf('f'), waiting: Array(5).fill(busy()) }).text).toMatch(
    /(Waiting\.){4}and 1 more$/
  );
});

test('each run can be cancelled apart, and an earlier one keeps its reasons', () => {
  const waiting = [busy({ reason: 'infeasible', message: 'Can never start.' })];
  const earlier_runs = [cell({ ...tasksOf('f'), id: 'old', execution_count: 3, waiting })];
  const { text, controls } = strip({ ...tasksOf('f'), earlier_runs });
  expect(text).toContain('Can never start.');
  expect(controls.filter(name => name.startsWith('Cancel'))).toEqual([
    "Cancel this cell's tasks",
    'Cancel only the latest run',
    'Cancel earlier run [3]'
  ]);
});

test('hundreds of trials are paged, with the best on the first page', () => {
  const parts = Array.from({ length: 500 }, (_, n) => part(`t${n}.`, { state: 'finished' }));
  parts[400].mark = 'best';
  const { text } = strip({ workloads: [workload('tune', { parts })] });
  expect(text).toContain('1–10 of 500');
  expect(text).toContain('t400. best');
  expect(text.match(/t\d+\./g)).toHaveLength(10);
});

test('the queue lists programs and what is detached', () => {
  const program = cell({ ...tasksOf('f'), kernel_id: '', path: 'a.py', held: [actor('Model')] });
  const clusters = [cluster({ programs: [program], detached: [actor('Store')] })];
  expect(render(createElement(Queue, { cells: [], clusters, clock, actions })).controls).toEqual([
    'Details of a.py',
    'Cancel the tasks of a.py',
    'Release Model',
    'Release Store'
  ]);
});
