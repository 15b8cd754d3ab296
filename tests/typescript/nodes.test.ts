import { createElement } from 'react';
import { renderToStaticMarkup } from 'react-dom/server';
import { expect, test } from 'vitest';

import { initMagic } from '../../src/magic';
import { groupNodes } from '../../ui/panel/node-groups';
import { WorkerNodes } from '../../ui/panel/WorkerNodes';
import type { Cluster, NodeUsage } from '../../ui/records/wire';
import { cluster } from './records';
import { connect } from './socket';

function node(id: string, gpus: number, reserved = 0): NodeUsage {
  const amounts = { total: { CPU: 64, GPU: gpus }, reserved: { GPU: reserved } };
  return { id, name: id, cluster_id: 'big', gpus: [], units: [], ...amounts };
}

test('only the nodes that changed are replaced', async () => {
  const { model, sockets } = await connect();
  sockets[0].deliver({ type: 'snapshot', nodes: [node('a', 8), node('b', 8)] });
  const [first] = model.state.nodes;
  sockets[0].deliver({ changed_nodes: [node('b', 8, 3)] });
  expect(model.state.nodes.map(({ reserved }) => reserved.GPU)).toEqual([0, 3]);
  sockets[0].deliver({ changed_nodes: [node('c', 8)], node_ids: ['c', 'a'] });
  expect(model.state.nodes.map(({ id }) => id)).toEqual(['c', 'a']);
  expect(model.state.nodes[1]).toBe(first);
});

test('nodes of one kind are summed up', () => {
  const groups = groupNodes([node('head', 0), node('a', 8, 8), node('b', 8, 3)]);
  expect(groups.map(({ title, reserved, total }) => [title, reserved.GPU, total.GPU])).toEqual([
    ['1 node of 64 CPUs', 0, 0],
    ['2 nodes of 8 GPUs, 64 CPUs', 11, 16]
  ]);
});

function shown(now: number, some: Partial<Cluster>): string {
  const hpc = cluster({ profile: 'hpc', max_nodes: 2, ...some });
  const props = { cluster: hpc, clock: () => now, onScale: () => undefined };
  return renderToStaticMarkup(createElement(WorkerNodes, props));
}

test('the time left becomes a warning near its end', () => {
  expect(shown(3600, { expires_at: 7200 })).toContain('1 h 0 min left');
  expect(shown(6900, { expires_at: 7200 })).toContain('reaches its time limit in 5 min');
});

test('a lost node can be replaced, and a full cluster offers no more', () => {
  const running = { name: 'n1', state: 'running', reason: '', expires_at: null } as const;
  expect(shown(0, { worker_nodes: [running] })).toContain('Add a node');
  expect(shown(0, { worker_nodes: [running, running] })).not.toContain('Add a node');
  expect(shown(0, { worker_nodes: [{ ...running, state: 'lost' }] })).toContain('Replace the lost');
});

test('the inserted magic has the size and the time', () => {
  expect(initMagic('hpc', false, { size: '2x8xH100', time: null })).toBe(
    '%ray_init hpc --size 2x8xH100'
  );
});
