import type {
  Cell,
  Cluster,
  Counts,
  Environment,
  Holder,
  Part,
  Profile,
  Workload
} from '../../ui/records/wire';

export function counts(some: Partial<Counts> = {}): Counts {
  return { waiting: 0, running: 0, finished: 0, failed: 0, cancelled: 0, ...some };
}

const NO_PROGRESS = { done: null, total: null, metrics: {}, curves: [] };

/** Unless they are given, the state and `cancellable` follow from the counts. */
export function cell(some: Partial<Cell> = {}): Cell {
  const { failed, running, waiting } = some.counts ?? counts();
  const isUnfinished = running + waiting > 0;
  return {
    ...NO_PROGRESS,
    state: failed ? 'failed' : isUnfinished ? 'running' : 'finished',
    cancellable: isUnfinished,
    reused: 0,
    unlisted: 0,
    ranges: [],
    time_by_line: [],
    printed_lines: 0,
    failed_actors: 0,
    workloads: [],
    ranks: [],
    earlier_runs: [],
    is_deleted: false,
    advice: [],
    pauses: [],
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
    gpu_use: null,
    started_at: 0,
    ended_at: null,
    expected_end: null,
    partial: null,
    lost: null,
    ...some
  };
}

export function workload(kind: Workload['kind'], some: Partial<Workload> = {}): Workload {
  return {
    ...NO_PROGRESS,
    id: some.name ?? kind,
    kind,
    name: 'demo',
    state: 'running',
    unit: '',
    parts: [],
    rate: null,
    expected_end: null,
    error: null,
    traceback: null,
    note: '',
    is_stuck: false,
    status: '',
    route: null,
    ...some
  };
}

export function part(name: string, some: Partial<Part> = {}): Part {
  return {
    ...NO_PROGRESS,
    name,
    state: 'running',
    rate: null,
    config: {},
    error: null,
    traceback: null,
    mark: null,
    note: '',
    rank: null,
    task_id: null,
    node: null,
    gpus: [],
    stack_url: null,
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
    expires_at: null,
    size: '',
    worker_nodes: [],
    max_nodes: null,
    autoscales: false,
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
    applications: [],
    programs: [],
    detached: [],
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
    sizes: [],
    times: [],
    ...some
  };
}

export function environment(name: string, reason: string | null = null): Environment {
  const display_name = name.toUpperCase();
  return { name, display_name, available: !reason, reason, install: null, starts: true };
}

export function actor(label: string, some: Partial<Holder> = {}): Holder {
  return {
    kind: 'actor',
    form: 'actor',
    gpus: [],
    id: label,
    label,
    name: label,
    count: 1,
    idle: true,
    loading: false,
    pending: false,
    releasable: true,
    deletable: false,
    resources: {},
    cell: null,
    ...some
  };
}
