// What the Environment picker says about where the current notebook's work runs.

import type { NotebookFacts } from '../records/facts';
import type { Environment } from '../records/wire';
import { fileName } from '../records/wording';

export interface EnvironmentFacts {
  notebook: NotebookFacts | null;
  environments: readonly Environment[];
  /** The name of the cluster that the notebook uses or would use, if that cluster is remote. */
  remoteCluster: string | null;
  /** The same, if RayLab gets that cluster's nodes from Slurm, SSH or KubeRay. */
  createdCluster?: string | null;
}

interface EnvironmentView {
  options: { value: string; label: string }[];
  /** The kernel spec that is in use. It is empty if the work runs in none. */
  value: string;
  canSwitch: boolean;
  description: string;
  /** The environment that is in use, if something is wrong with it. */
  problem?: Environment;
}

export function environmentView(facts: EnvironmentFacts): EnvironmentView {
  const { notebook, environments, remoteCluster, createdCluster } = facts;
  if (remoteCluster !== null) {
    const description = `Tasks and jobs on ${remoteCluster} don't run in a notebook's kernel.`;
    return withoutChoice("The cluster's own Python", description);
  }
  if (!notebook) {
    return withoutChoice('No notebook is open', "Tasks and local jobs run in a notebook's kernel.");
  }
  const { kernel } = notebook;
  const name = fileName(notebook.path);
  const value = kernel?.name ?? '';
  const inUse = environments.find(environment => environment.name === value);
  const options = environments.map(({ name, display_name, available }) => ({
    value: name,
    label: available || name === value ? display_name : `${display_name} (unavailable)`
  }));
  if (!inUse) {
    options.unshift({ value, label: kernel?.displayName ?? 'No kernel' });
  }
  const problem = inUse?.reason ? inUse : undefined;
  let description = `The kernel of ${name}. Its tasks and local jobs run there.`;
  if (!kernel) {
    description = `${name} has no kernel.`;
  } else if (kernel.isPython === false) {
    description = `The kernel of ${name}. RayLab needs a Python kernel.`;
  } else if (problem) {
    description = `The kernel of ${name}.`;
  } else if (createdCluster) {
    description = `The kernel of ${name}. The nodes of ${createdCluster} keep their own Python.`;
  }
  return { options, value, canSwitch: true, description, problem };
}

function withoutChoice(label: string, description: string): EnvironmentView {
  return { options: [{ value: '', label }], value: '', canSwitch: false, description };
}
