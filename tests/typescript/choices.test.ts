import { PromiseDelegate } from '@lumino/coreutils';
import { expect, test, vi } from 'vitest';

import { Choices } from '../../src/choices';
import { RequestError } from '../../ui/errors';
import type { Cluster, Profile } from '../../ui/wire';
import { cluster } from './records';
import { connect } from './socket';

test('choices become a request and a magic', async () => {
  const { model, sockets } = await connect();
  const profiles = [
    { name: 'auto', available: true, can_simulate: true },
    { name: 'team', available: true, existing: true, remote: true },
    { name: '8xH100', available: false, can_simulate: true },
    { name: "Ann's $set", available: true, can_simulate: true }
  ] as Profile[];
  const select = vi.fn();
  const choices = new Choices(
    { profiles: async () => profiles, environments: async () => [], select },
    model
  );
  await choices.refresh();
  expect(choices.magic).toBe('%ray_init');
  await choices.pickProfile("Ann's $set");
  expect(choices.magic).toBe(`%ray_init 'Ann'"'"'s $$set'`);
  await choices.pickProfile('8xH100');
  expect(select).toHaveBeenLastCalledWith({ profile: '8xH100', simulate: true });
  expect(choices.magic).toBe('%ray_init 8xH100 --simulate');
  expect(choices.request).toMatchObject({ profile: '8xH100', simulate: true });

  // A cluster that a cell started takes over the picker, and restarts with its own options.
  for (const state of ['starting', 'running']) {
    sockets[0].deliver({ clusters: [{ state, profile: 'custom' } as Cluster] });
  }
  expect([choices.profile, choices.request]).toEqual(['custom', { kernel_name: null }]);

  // Picking an existing cluster turns the panel to it, and leaves the local one alone.
  await choices.pickProfile('team');
  expect([choices.cluster, choices.request.simulate]).toEqual([null, false]);
  await choices.pickProfile('8xH100');
  expect(choices.cluster?.profile).toBe('custom');

  const refusal = new RequestError({ code: 'conflict', message: 'No.' });
  expect(await choices.attempt(() => Promise.reject(refusal))).toBe(false);
  expect(choices.state.problem?.message).toBe('No.');
});

test('a remote cluster that RayLab runs neither replaces the local one nor is replaced', async () => {
  const { model, sockets } = await connect();
  const profiles = [
    { name: 'cpu', available: true, existing: false, remote: false },
    { name: 'hpc', available: true, existing: false, remote: true }
  ] as Profile[];
  const api = { profiles: async () => profiles, environments: async () => [], select: vi.fn() };
  const choices = new Choices(api, model);
  await choices.refresh();
  choices.pickEnvironment('torch');

  sockets[0].deliver({ clusters: [cluster()] });
  await choices.pickProfile('hpc');
  expect([choices.cluster, choices.request.kernel_name]).toEqual([null, null]);

  sockets[0].deliver({ clusters: [cluster({ id: 'hpc', profile: 'hpc', remote: true })] });
  await choices.pickProfile('cpu');
  expect([choices.cluster, choices.request.kernel_name]).toEqual([null, 'torch']);
});

test.each([
  ['response', 'failed'],
  ['failed', 'response'],
  ['response', 'starting', 'failed'],
  ['starting', 'response', 'failed'],
  ['starting', 'failed', 'response']
])('a failed start and its retry are each shown once: %s, then %s', async (...order) => {
  const { model, sockets } = await connect();
  const choices = new Choices({} as never, model);
  const failure = new RequestError({ code: 'version_mismatch', message: 'No.' });
  const error = { ...failure.problem, message: 'The same failure in other words.' };
  for (const lifetime_id of ['first', 'retry']) {
    const response = new PromiseDelegate<void>();
    const attempt = choices.attempt(() => response.promise);
    for (const event of order) {
      if (event === 'response') {
        response.reject(failure);
        await attempt;
      } else if (event === 'starting') {
        sockets[0].deliver({ clusters: [cluster({ lifetime_id, state: 'starting' })] });
      } else {
        sockets[0].deliver({ clusters: [cluster({ lifetime_id, state: 'failed', error })] });
      }
    }
    expect([choices.state.problem, choices.cluster?.error]).toEqual([null, error]);
  }
  sockets[0].deliver({ clusters: [] });
  expect(choices.state.problem).toBeNull();
});

test.each([
  ['running', null],
  ['running', 'start_failed'],
  ['failed', 'conflict'],
  ['failed', 'start_failed']
] as const)('a refusal is shown beside a cluster that was %s with %s', async (state, code) => {
  const { model, sockets } = await connect();
  const choices = new Choices({} as never, model);
  const error = code && new RequestError({ code, message: 'An earlier problem.' }).problem;
  sockets[0].deliver({ clusters: [cluster({ state, error })] });
  const failure = new RequestError({ code: 'start_failed', message: 'No.' });
  await choices.attempt(() => Promise.reject(failure));
  sockets[0].deliver({});
  expect(choices.state.problem).toEqual(failure.problem);
});
