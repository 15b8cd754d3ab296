import type { Cell, Cluster, Counts, Environment, Holder, Profile } from '../../ui/wire';

export function counts(some: Partial<Counts> = {}): Counts {
  return { waiting: 0, running: 0, finished: 0, failed: 0, cancelled: 0, ...some };
}

export function cell(some: Partial<Cell> = {}): Cell {
  return {
    kernel_id: 'k',
    path: 'a/demo.ipynb',
    cell_id: 'c',
    execution_count: 4,
    id: 'run-1',
    cluster_id: 'local',
    run_id: 1,
    counts: counts(),
    functions: [],
    waiting: [],
    earlier: counts(),
    nested: counts(),
    held: [],
    gpus: [],
    started_at: 0,
    ended_at: null,
    expected_end: null,
    partial: null,
    lost: null,
    ...some
  };
}

export function cluster(some: Partial<Cluster> = {}): Cluster {
  return {
    id: 'local',
    lifetime_id: 'lifetime-1',
    state: 'running',
    profile: 'auto',
    simulated: false,
    existing: false,
    remote: false,
    private: false,
    progress: '',
    address: null,
    dashboard_url: null,
    resources: {},
    nodes: 1,
    notes: [],
    error: null,
    started_at: 0,
    kernel_name: null,
    python_version: '',
    ray_version: '',
    attached: [],
    other_work: [],
    work_is_known: true,
    ...some
  };
}

export function profile(name: string, some: Partial<Profile> = {}): Profile {
  return {
    name,
    description: '',
    available: true,
    reason: null,
    existing: false,
    remote: false,
    simulated: false,
    can_simulate: true,
    nodes: 1,
    gpus: 0,
    gpu_memory: null,
    gpu_models: {},
    ...some
  };
}

export function environment(name: string, reason: string | null = null): Environment {
  return { name, display_name: name.toUpperCase(), available: !reason, reason, install: null };
}

export function actor(label: string, some: Partial<Holder> = {}): Holder {
  return {
    kind: 'actor',
    form: 'actor',
    id: label,
    label,
    name: label,
    count: 1,
    idle: true,
    pending: false,
    releasable: true,
    resources: {},
    cell: null,
    ...some
  };
}
