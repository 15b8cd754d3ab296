import { createElement, type ComponentProps } from 'react';
import { renderToStaticMarkup } from 'react-dom/server';
import { expect, test } from 'vitest';

import { LostWork } from '../../ui/panel/LostWork';
import type { Job, OtherWork } from '../../ui/records/wire';
import { actor, cell, cluster, counts } from './records';

const LOST = 'This work will be lost:';
const NONE = 'No work is running on it.';
const UNKNOWN = 'Ray has not listed all of its work, so more may be lost.';
const RESULTS = 'Results that are still in Ray are lost too.';

/** Returns the markup inside each paragraph and list item. */
function lines(some: Partial<ComponentProps<typeof LostWork>>): string[] {
  const props = { cluster: cluster(), cells: [], jobs: [], isStale: false, ...some };
  const markup = renderToStaticMarkup(createElement(LostWork, props));
  expect(markup).toContain('aria-live="polite"');
  return [...markup.matchAll(/<(p|li)\b[^>]*>(.*?)<\/\1>/g)].map(match => match[2]);
}

function work(kind: OtherWork['kind'], name: string, some: Partial<OtherWork> = {}): OtherWork {
  return { kind, name, tasks: 0, actors: 0, placement_groups: 0, gpus: 0, ...some };
}

test.each([
  [
    work('script', 'python train.py', { tasks: 2, gpus: 1 }),
    'The script <strong>python train.py</strong>: 2 running tasks · 1 GPU'
  ],
  [
    work('script', 'python pool.py', { actors: 3, placement_groups: 1, gpus: 0.5 }),
    'The script <strong>python pool.py</strong>: 3 actors · 1 placement group · 0.5 GPUs'
  ],
  [work('script', '<img src=x>'), 'The script <strong>&lt;img src=x&gt;</strong>'],
  [
    work('serve_application', 'chat', { actors: 2, gpus: 1 }),
    'The application <strong>chat</strong>: 2 replicas · 1 GPU'
  ],
  [
    work('detached', 'cache', { actors: 1, gpus: 1 }),
    'The detached actor <strong>cache</strong>: 1 GPU'
  ],
  [
    work('detached', 'spare', { placement_groups: 1 }),
    'The detached placement group <strong>spare</strong>'
  ],
  [
    work('notebook', 'a/demo.ipynb', { actors: 2, gpus: 2 }),
    '<strong>demo.ipynb</strong>: 2 actors that its tasks created · 2 GPUs'
  ],
  [
    work('notebook', 'demo.ipynb', { actors: 1, placement_groups: 1 }),
    '<strong>demo.ipynb</strong>: 1 actor and 1 placement group that its tasks created'
  ]
])('other work is listed (%#)', (entry, expected) => {
  expect(lines({ cluster: cluster({ other_work: [entry] }) })).toEqual([LOST, expected, RESULTS]);
});

test("only the cluster's own live cells and active jobs are listed", () => {
  const running = counts({ running: 1 });
  const functions = [{ name: 'train', actor_class: null, counts: running }];
  const cells = [
    cell({ counts: running, functions, held: [actor('Model')] }),
    cell({ counts: counts({ finished: 1 }) }),
    cell({ counts: running, cluster_id: 'team' })
  ];
  const jobs = [
    { name: 'a.py', state: 'running', cluster_id: 'local' },
    { name: 'b.py', state: 'succeeded', cluster_id: 'local' },
    { name: 'c.py', state: 'running', cluster_id: 'team' }
  ] as Job[];
  expect(lines({ cluster: cluster({ attached: ['a/demo.ipynb'] }), cells, jobs })).toEqual([
    LOST,
    '<strong>demo.ipynb [4]</strong>: 1 unfinished task of train · idle actor Model',
    'The job <strong>a.py</strong>',
    `${RESULTS} demo.ipynb will need ray.init() or %ray_init again; variables are kept.`
  ]);
});

test('jobs outlive a disconnection, but not the stop of a remote cluster', () => {
  const jobs = [{ name: 'a.py', state: 'pending', cluster_id: 'local' }] as Job[];
  expect(lines({ cluster: cluster({ remote: true }), jobs })).toContain(
    'The job <strong>a.py</strong>'
  );
  expect(lines({ cluster: cluster({ remote: true, existing: true }), jobs })).not.toContain(LOST);
});

test('the absence of work is claimed only when it is known', () => {
  expect(lines({})).toEqual([NONE, RESULTS]);
  expect(lines({ cluster: cluster({ work_is_known: false }) })).toEqual([UNKNOWN, RESULTS]);
  expect(lines({ isStale: true })).toEqual([UNKNOWN, RESULTS]);
  const partial = cluster({ work_is_known: false, other_work: [work('script', 'a.py')] });
  expect(lines({ cluster: partial })).toEqual([
    LOST,
    'The script <strong>a.py</strong>',
    UNKNOWN,
    RESULTS
  ]);
});

test('a cluster that has gone lists nothing', () => {
  expect(lines({ cluster: undefined })).toEqual([
    'This cluster has already been stopped or disconnected.'
  ]);
});
