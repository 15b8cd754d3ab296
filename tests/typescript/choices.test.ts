import { PromiseDelegate } from '@lumino/coreutils';
import { Signal } from '@lumino/signaling';
import { expect, test, vi } from 'vitest';

import { Catalog } from '../../src/catalog';
import { Choices } from '../../src/choices';
import { RequestError } from '../../ui/common/errors';
import type { NotebookFacts } from '../../ui/records/facts';
import { cluster, environment, profile } from './records';
import { connect } from './socket';

const PROFILES = [
  profile('auto'),
  profile('1xA10'),
  profile('8xH100', { available: false }),
  profile("Ann's $set"),
  profile('team', { existing: true, remote: true, can_simulate: false })
];
const TEAM = cluster({ id: 'team', profile: 'team', existing: true, remote: true });
const PRIVATE = cluster({ id: 'local-2', private: true, attached: ['own.ipynb'] });

/** Returns choices as they are after a reload, before the panel has been opened. */
async function setUp(selected = 'auto', simulate = false) {
  const { model, sockets } = await connect();
  const select = vi.fn();
  const catalog = new Catalog({
    profiles: async () => PROFILES,
    environments: async () => [environment('torch'), environment('bare', 'Not installed.')]
  });
  const notebook = {
    facts: null as NotebookFacts | null,
    changed: new Signal<never, void>({} as never)
  };
  const choices = new Choices({ select }, model, catalog, notebook);
  const open = (path: string, name = 'torch', isPython = true) => {
    notebook.facts = { path, kernel: { name, displayName: name, isPython } };
    notebook.changed.emit();
  };
  sockets[0].deliver({ selection: { profile: selected, simulate }, current: 'local' });
  return { choices, select, open, socket: sockets[0] };
}

test.each([
  ['auto', false, '%ray_init'],
  ['auto', true, '%ray_init auto --simulate'],
  ['1xA10', false, '%ray_init 1xA10'],
  ['1xA10', true, '%ray_init 1xA10 --simulate'],
  ['2x4xT4', true, '%ray_init 2x4xT4 --simulate'],
  ['8xH100', false, '%ray_init 8xH100 --simulate'],
  ['team', false, '%ray_init team'],
  ['custom', true, '%ray_init'],
  ["Ann's $set", false, `%ray_init 'Ann'"'"'s $$set'`]
])('after a reload, %s with simulate=%s is inserted as %s', async (name, simulate, magic) => {
  const { choices } = await setUp(name, simulate);
  expect(await choices.magic()).toBe(magic);
});

test('a pick shows at once, and then gives way to what a cell uses', async () => {
  const { choices, select, socket } = await setUp();
  await choices.refresh();
  await choices.pickProfile('8xH100');
  const pick = { profile: '8xH100', simulate: true };
  expect(select).toHaveBeenLastCalledWith(pick);
  expect(await choices.request()).toEqual({ ...pick, kernel_name: null });
  socket.deliver({ selection: pick });

  const used = { profile: '2xA10', simulate: true };
  const started = { profile: '2xA10', simulated: true };
  socket.deliver({ clusters: [cluster({ ...started, state: 'starting' })] });
  expect(choices.selected).toEqual(used);
  socket.deliver({ clusters: [cluster(started)], selection: used });
  expect(await choices.request()).toEqual({ kernel_name: null });
  socket.deliver({ clusters: [] });
  expect(await choices.request()).toEqual({ ...used, kernel_name: null });
});

test('a pick that the server refuses is taken back', async () => {
  const { choices, select } = await setUp();
  select.mockRejectedValue(new RequestError({ code: 'bad_profile', message: 'No.' }));
  await choices.pickProfile('1xA10');
  expect([choices.selected.profile, choices.problem?.message]).toEqual(['auto', 'No.']);
});

test.each([
  ['auto', 'torch', true, 'torch'],
  ['auto', 'bare', true, null],
  ['auto', 'ir', false, null],
  ['team', 'torch', true, null]
])('starting %s from a %s kernel', async (name, kernel, isPython, expected) => {
  const { choices, open } = await setUp(name);
  open('a.ipynb', kernel, isPython);
  expect((await choices.request()).kernel_name).toBe(expected);
});

test("the panel shows the server's current cluster", async () => {
  const { choices, select, socket, open } = await setUp();
  await choices.refresh();
  const local = cluster({ profile: '2xA10', simulated: true, attached: ['a.ipynb'] });
  const selection = { profile: 'team', simulate: false };
  socket.deliver({ clusters: [local], selection, current: 'team' });
  expect([choices.cluster, choices.remoteCluster]).toEqual([null, 'team']);
  socket.deliver({ clusters: [local, TEAM] });
  expect(choices.cluster?.id).toBe('team');
  open('a.ipynb');
  expect([choices.cluster?.id, choices.remoteCluster]).toEqual(['team', null]);

  // The local cluster becomes the current one while `team` is still the last profile used.
  socket.deliver({ clusters: [local], current: 'local' });
  expect([choices.cluster?.id, choices.selected.profile]).toEqual(['local', '2xA10']);

  socket.deliver({ clusters: [local, TEAM], current: 'team' });
  await choices.show('local');
  expect(select).toHaveBeenLastCalledWith({ profile: '2xA10', simulate: true });
});

test('a private cluster is shown alone, with its notebook, or on request', async () => {
  const { choices, select, socket, open } = await setUp('1xA10');
  socket.deliver({ clusters: [PRIVATE] });
  expect([choices.cluster?.id, choices.selected.profile]).toEqual(['local-2', '1xA10']);
  await choices.show('local');
  expect(choices.cluster).toBeNull();

  socket.deliver({ clusters: [PRIVATE, cluster({ profile: '1xA10' })] });
  open('own.ipynb');
  expect(choices.cluster?.id).toBe('local-2');
  open('other.ipynb');
  expect(choices.cluster?.id).toBe('local');
  await choices.show('local-2');
  expect([choices.cluster?.id, choices.selected.profile]).toEqual(['local-2', '1xA10']);
  socket.deliver({ clusters: [cluster({ profile: '1xA10' })] });
  expect(choices.cluster?.id).toBe('local');
  expect(select).not.toHaveBeenCalled();
});

test.each([
  ['response', 'failed'],
  ['failed', 'response'],
  ['response', 'starting', 'failed'],
  ['starting', 'response', 'failed'],
  ['starting', 'failed', 'response']
])('a failed start and its retry are each shown once: %s, then %s', async (...order) => {
  const { choices, socket } = await setUp();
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
        socket.deliver({ clusters: [cluster({ lifetime_id, state: 'starting' })] });
      } else {
        socket.deliver({ clusters: [cluster({ lifetime_id, state: 'failed', error })] });
      }
    }
    expect([choices.problem, choices.cluster?.error]).toEqual([null, error]);
  }
  socket.deliver({ clusters: [] });
  expect(choices.problem).toBeNull();
});

test.each([
  ['running', null],
  ['running', 'start_failed'],
  ['failed', 'conflict'],
  ['failed', 'start_failed']
] as const)('a refusal is shown beside a cluster that was %s with %s', async (state, code) => {
  const { choices, socket } = await setUp();
  const error = code && new RequestError({ code, message: 'An earlier problem.' }).problem;
  socket.deliver({ clusters: [cluster({ state, error })] });
  const failure = new RequestError({ code: 'start_failed', message: 'No.' });
  await choices.attempt(() => Promise.reject(failure));
  socket.deliver({});
  expect(choices.problem).toEqual(failure.problem);
});
