import { expect, test } from 'vitest';

import { ExpiryNotices } from '../../src/expiry';
import { sizesToOffer } from '../../ui/panel/WorkerNodes';
import type { Cluster, ClusterNode } from '../../ui/records/wire';
import { clusterStatus } from '../../ui/records/wording';
import { cluster } from './records';

// JupyterLab's components need a browser.
const TIME_UP = { code: 'time_up', message: '', hint: '', log: '' };

function hpc(some: Partial<Cluster>): Cluster {
  return cluster({ id: 'hpc', profile: 'hpc', max_nodes: 2, ...some });
}

test('a warning gives way to the news that the time is up, and that goes in its turn', () => {
  const shown = new Set<string>();
  let count = 0;
  const notices = new ExpiryNotices({
    warning: message => {
      count++;
      shown.add(message);
      return message;
    },
    dismiss: id => void shown.delete(id)
  });
  const after = (clusters: Cluster[], now: number) => {
    notices.update(clusters, now);
    return [...shown];
  };
  const ending = [hpc({ expires_at: 3600 })];
  expect(after(ending, 2000)).toEqual([]);
  expect(after(ending, 3100)).toEqual([expect.stringMatching(/time limit at \d+\D\d\d/)]);
  expect([after(ending, 3590).length, count]).toEqual([1, 1]);
  expect(after([hpc({ expires_at: 7200 })], 3595)).toEqual([]);
  expect(after([hpc({ expires_at: 7200 })], 7100)).toHaveLength(1);
  expect(after([hpc({ error: TIME_UP })], 7210)).toEqual([expect.stringContaining('hpc is up')]);
  expect(after([hpc({ expires_at: 10_900 })], 7300)).toEqual([]);
});

test.each<[Partial<Cluster>, string, string]>([
  [{ nodes: 1 }, 'Running', 'running'],
  [{ nodes: 0, autoscales: true }, 'Running', 'running'],
  [{ nodes: 0 }, 'No nodes:', 'stopped'],
  [{ nodes: 0, error: TIME_UP }, 'Time is up:', 'stopped'],
  [{ state: 'failed', error: TIME_UP }, 'Time is up:', 'stopped'],
  [{ state: 'failed' }, 'Failed:', 'failed'],
  [{ state: 'starting', nodes: 0 }, 'Starting', 'starting']
])('the state of %j reads %s', (some, label, dot) => {
  expect(clusterStatus(hpc(some), false)).toEqual({ label, dot });
});

test.each<[Partial<Cluster>, ClusterNode['state'][], string[]]>([
  [{ state: 'starting' }, ['waiting', 'waiting'], []],
  [{ state: 'starting' }, ['running', 'waiting'], ['Go on with 1 node: 1']],
  [{}, ['running', 'waiting'], ['Go on with 1 node: 1']],
  [{}, ['running'], ['Add a node: 2', 'Remove a node: 0']],
  [{}, [], ['Add a node: 1']],
  [{}, ['running', 'lost'], ['Replace the lost node: 2', 'Go on without: 1']],
  [{ error: TIME_UP }, ['lost', 'lost'], ['Ask for the nodes again: 2']]
])('%j with the nodes %j offers %j', (some, states, expected) => {
  const worker_nodes = states.map(state => ({ name: 'n', state, reason: '', expires_at: null }));
  const nodes = states.filter(state => state === 'running').length;
  const offers = sizesToOffer(hpc({ ...some, worker_nodes, nodes }));
  expect(offers.map(offer => `${offer.label}: ${offer.nodes}`)).toEqual(expected);
});
