import { createElement, type ReactElement } from 'react';
import { renderToStaticMarkup } from 'react-dom/server';
import { expect, test, vi } from 'vitest';

import { Controls } from '../../ui/panel/Controls';
import { Queue } from '../../ui/panel/Queue';
import { StatusItem } from '../../ui/panel/StatusItem';
import type { Cluster } from '../../ui/records/wire';
import { cell, cluster, counts, profile } from './records';

// JupyterLab's components need a browser.
const LOCAL = cluster({ profile: '1xT4', simulated: true });
const TEAM = cluster({ id: 'team', profile: 'team', existing: true, remote: true });
const PRIVATE = cluster({ id: 'local-2', private: true, attached: ['a/<b>.ipynb'] });
const BY_ADDRESS = cluster({ ...TEAM, id: 'gpu1:6379', private: true, attached: ['c.ipynb'] });
const CLUSTERS = [LOCAL, TEAM, PRIVATE, BY_ADDRESS];
const CELLS = CLUSTERS.map(({ id }, n) =>
  cell({ id, kernel_id: id, cluster_id: id, counts: counts({ running: n + 1 }) })
);

/** Returns the markup inside each element with the tag. */
function contents(element: ReactElement, tag: string): string[] {
  const markup = renderToStaticMarkup(element).replaceAll('&#x27;', "'");
  return [...markup.matchAll(new RegExp(`<${tag}\\b[^>]*>(.*?)</${tag}>`, 'g'))].map(m => m[1]);
}

test.each([
  [LOCAL, CLUSTERS, '1xT4 (simulated) · 1 running · 3 other clusters'],
  [TEAM, [LOCAL, TEAM], 'team · 2 running · 1 other cluster'],
  [PRIVATE, [PRIVATE], "&lt;b&gt;.ipynb's cluster · 3 running"],
  [null, [LOCAL], 'team · off · 1 other cluster'],
  [null, [], 'off']
])('the status bar has the name and counts of one cluster: %#', (cluster, clusters, text) => {
  const props = { cluster, clusters, profile: 'team', cells: CELLS, isStale: false };
  const item = createElement(StatusItem, { ...props, onClick: vi.fn() });
  expect(contents(item, 'button')).toEqual([`Ray: ${text}`]);
});

test("the queue names each notebook's cluster if there are several", () => {
  const names = (clusters: Cluster[]) =>
    contents(createElement(Queue, { cells: CELLS, clusters, actions: {} as never }), 'p').filter(
      line => line.startsWith('on ')
    );
  expect(names(CLUSTERS)).toEqual(['on 1xT4', 'on team', 'on its own cluster', 'on gpu1:6379']);
  expect(names([LOCAL])).toEqual([]);
});

test.each([
  [LOCAL, [LOCAL, PRIVATE], ['Restart', 'Stop', "&lt;b&gt;.ipynb's cluster"]],
  [PRIVATE, [LOCAL, PRIVATE], ['Stop', '1xT4']],
  [BY_ADDRESS, [BY_ADDRESS], ['Disconnect', '1xT4']],
  [null, [BY_ADDRESS], ['Start simulated', "c.ipynb's cluster"]]
])('only the current cluster can be started or restarted: %#', (cluster, clusters, buttons) => {
  const controls = createElement(Controls, {
    cluster,
    clusters,
    currentId: 'local',
    profiles: [profile('1xT4')],
    selected: { profile: '1xT4', simulate: true },
    environment: { notebook: null, environments: [], remoteCluster: null },
    clock: () => 0
  } as never);
  expect(contents(controls, 'button').slice(0, -1)).toEqual(buttons);
});
