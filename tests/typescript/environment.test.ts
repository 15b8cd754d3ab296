import { expect, test } from 'vitest';

import { environmentView, type EnvironmentFacts } from '../../ui/panel/environment';
import { environment } from './records';

function view(some: Partial<EnvironmentFacts>) {
  const environments = [environment('python3'), environment('torch'), environment('bare', 'No.')];
  const found = environmentView({ notebook: null, environments, remoteCluster: null, ...some });
  return { ...found, shown: found.options.find(({ value }) => value === found.value)?.label };
}

function using(name: string, isPython: boolean | null = true) {
  return { path: 'a/demo.ipynb', kernel: { name, displayName: `The ${name}`, isPython } };
}

test.each([
  [using('torch'), 'TORCH', 'The kernel of demo.ipynb. Its tasks and local jobs run there.'],
  [using('new', null), 'The new', 'The kernel of demo.ipynb. Its tasks and local jobs run there.'],
  [using('bare'), 'BARE', 'The kernel of demo.ipynb.'],
  [using('ir', false), 'The ir', 'The kernel of demo.ipynb. RayLab needs a Python kernel.'],
  [{ path: 'demo.ipynb', kernel: null }, 'No kernel', 'demo.ipynb has no kernel.']
])("the picker shows the notebook's own kernel: %j", (notebook, shown, description) => {
  expect(view({ notebook })).toMatchObject({ shown, description, canSwitch: true });
});

test('the picker says that the nodes of a created cluster keep their Python', () => {
  expect(view({ notebook: using('torch'), createdCluster: 'hpc' })).toMatchObject({
    description: 'The kernel of demo.ipynb. The nodes of hpc keep their own Python.',
    canSwitch: true
  });
});

test('only the problem of the kernel in use is shown', () => {
  expect(view({ notebook: using('bare') }).problem?.reason).toBe('No.');
  expect(view({ notebook: using('torch') }).problem).toBeUndefined();
});

test.each([
  [{}, 'No notebook is open'],
  [{ remoteCluster: 'team' }, "The cluster's own Python"],
  [{ remoteCluster: 'team', notebook: using('bare') }, "The cluster's own Python"]
])('no kernel is named for %j', (facts, label) => {
  const { options, canSwitch, problem } = view(facts);
  expect([options, canSwitch, problem]).toEqual([[{ value: '', label }], false, undefined]);
});
