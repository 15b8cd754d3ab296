// Generated from raylab_ext/records/wire by `make generate`.

export type WireRecord =
  | Problem
  | Counts
  | CellRef
  | Holder
  | Waiting
  | FunctionProgress
  | Advice
  | Curve
  | Range
  | GpuUse
  | Progress
  | Part
  | Workload
  | Frame
  | LineTime
  | Pause
  | Cell
  | CancelRequest
  | CancelResult
  | ReleaseRequest
  | Profile
  | Environment
  | Selection
  | InitRequest
  | ScaleRequest
  | ClusterNode
  | OtherWork
  | Cluster
  | GpuProcess
  | GpuReading
  | GpuUsage
  | UnitUsage
  | NodeUsage
  | NotebookProgress
  | NotebookRequest
  | Job
  | Finding
  | NodeChart
  | Task
  | TaskPage
  | ErrorMessage
  | MemoryUser
  | MemoryShortage
  | ErrorGroup
  | TaskLog
  | ThreadStack
  | Sample
  | PromptRequest
  | Prompt
  | Update
  | SavedRun
  | HistoryPage
  | UsageSeries
  | CellSpan
  | ClusterCharts
  | ObjectHolder
  | ObjectStore;

/**
 * An error.
 */
export interface Problem {
  code: string;
  /**
   * The cause.
   */
  message: string;
  /**
   * The way out.
   */
  hint: string;
  /**
   * The end of Ray's log, if Ray failed.
   */
  log: string;
}
/**
 * Tasks and actor calls, by state.
 */
export interface Counts {
  waiting: number;
  running: number;
  finished: number;
  failed: number;
  cancelled: number;
}
/**
 * A notebook cell.
 */
export interface CellRef {
  kernel_id: string;
  /**
   * The notebook's path on the server, or the script's name.
   */
  path: string;
  /**
   * Empty if only the notebook is known.
   */
  cell_id: string;
  execution_count: number | null;
}
/**
 * Something that holds resources.
 */
export interface Holder {
  kind: 'task' | 'actor' | 'placement_group';
  /**
   * What users know it as. What a library manages has the form of that library's workload.
   */
  form:
    | 'task'
    | 'actor'
    | 'job'
    | 'placement_group'
    | 'actor_group'
    | 'ranks'
    | 'loaded'
    | 'data'
    | 'train'
    | 'tune'
    | 'serve';
  id: string;
  /**
   * Its function, class, job id, workload or given name. A placement group may have none.
   */
  label: string;
  /**
   * Its label in words, such as `placement group train`.
   */
  name: string;
  /**
   * How many tasks of one function and cell this stands for.
   */
  count: number;
  /**
   * An actor, or the ranks of `%%ray`, with no call in flight.
   */
  idle: boolean;
  /**
   * A worker of the form `loaded` that is still running its `setup` function, `label`.
   */
  loading: boolean;
  /**
   * An actor or placement group that is not placed yet, and so holds nothing.
   */
  pending: boolean;
  /**
   * An actor or placement group that `POST release` can end.
   */
  releasable: boolean;
  /**
   * A replica of the application `label`, which ends when that application is deleted.
   */
  deletable: boolean;
  resources: {
    [k: string]: number;
  };
  /**
   * For the ranks of `%%ray`, which GPUs they hold.
   */
  gpus: string[];
  /**
   * Null for work that no attached notebook submitted.
   */
  cell: CellRef | null;
}
/**
 * Work that waits for one reason.
 */
export interface Waiting {
  reason:
    | 'busy'
    | 'infeasible'
    | 'dependency'
    | 'actor'
    | 'starting'
    | 'loading'
    | 'no_worker'
    | 'scaling'
    | 'unknown';
  /**
   * Tasks and calls; 0 if what waits is an actor, a placement group or a nested task.
   */
  count: number;
  /**
   * The cause and the way out.
   */
  message: string;
  /**
   * The function, actor or placement group.
   */
  name: string;
  holders: Holder[];
  /**
   * Whether the cluster may have one more node, which would help.
   */
  can_add_node: boolean;
}
/**
 * One function's share of a cell's counts.
 */
export interface FunctionProgress {
  name: string;
  /**
   * The class, if the function is an actor's method.
   */
  actor_class: string | null;
  counts: Counts;
}
/**
 * Something about a cell's work that the user may want to change.
 */
export interface Advice {
  code:
    | 'old_code'
    | 'gpu_idle'
    | 'gpu_oversized'
    | 'gpu_shared'
    | 'cache_miss'
    | 'cache_earlier'
    | 'cache_unsaved'
    | 'slow_setup'
    | 'memory';
  message: string;
  /**
   * Code that follows the advice, to be pasted as it is.
   */
  snippet: string;
}
/**
 * The history of one reported number, thinned to at most 100 points. All values are finite.
 */
export interface Curve {
  name: string;
  steps: number[];
  values: number[];
}
/**
 * How far the latest values of a number lie apart, among the tasks that have reported it.
 */
export interface Range {
  name: string;
  low: number | null;
  /**
   * Like `low`, it is null if no value is finite.
   */
  high: number | null;
  /**
   * How many tasks have reported it.
   */
  count: number;
}
/**
 * What a run made of real GPUs, from readings every second or two.
 */
export interface GpuUse {
  /**
   * The time for which it held GPUs, times their number, which may be a fraction.
   */
  seconds: number;
  /**
   * The mean, in percent, of the readings at which it had a card to itself.
   */
  utilization: number | null;
  /**
   * The most bytes that it used on one card.
   */
  peak_memory: number | null;
  /**
   * The bytes that this card has.
   */
  memory: number | null;
}
/**
 * How far some work has come, in its own units.
 */
export interface Progress {
  done: number | null;
  /**
   * Null if it is not known.
   */
  total: number | null;
  /**
   * The latest value of each reported number. Null stands for one that is not finite.
   */
  metrics: {
    [k: string]: number | null;
  };
  curves: Curve[];
}
/**
 * An operator, a rank, a trial or a deployment.
 */
export interface Part {
  done: number | null;
  /**
   * Null if it is not known.
   */
  total: number | null;
  /**
   * The latest value of each reported number. Null stands for one that is not finite.
   */
  metrics: {
    [k: string]: number | null;
  };
  curves: Curve[];
  name: string;
  state: 'waiting' | 'running' | 'finished' | 'failed' | 'cancelled';
  /**
   * How much `done` grows in a second.
   */
  rate: number | null;
  /**
   * A trial's parameters. Nested keys are joined with `/`, and other values are given as text.
   */
  config: {
    [k: string]: boolean | number | string | null;
  };
  /**
   * The line that names its failure.
   */
  error: string | null;
  traceback: string | null;
  /**
   * The best trial, the operator that is the bottleneck, or a rank that the others wait for.
   */
  mark: ('best' | 'slowest' | 'silent') | null;
  /**
   * What else the user should know of it.
   */
  note: string;
  rank: number | null;
  /**
   * What `GET log` takes for its log.
   */
  task_id: string | null;
  node: string | null;
  gpus: string[];
  /**
   * Its stack trace while it runs, relative to the dashboard.
   */
  stack_url: string | null;
}
/**
 * One execution of a dataset, one training or tuning run, or one Serve application.
 */
export interface Workload {
  done: number | null;
  /**
   * Null if it is not known.
   */
  total: number | null;
  /**
   * The latest value of each reported number. Null stands for one that is not finite.
   */
  metrics: {
    [k: string]: number | null;
  };
  curves: Curve[];
  id: string;
  kind: 'data' | 'train' | 'tune' | 'serve';
  name: string;
  state: 'waiting' | 'running' | 'finished' | 'failed' | 'cancelled';
  /**
   * What `done` and `total` count: `rows`, `steps`, `trials` or `replicas`.
   */
  unit: string;
  parts: Part[];
  /**
   * How much `done` grows in a second.
   */
  rate: number | null;
  expected_end: number | null;
  /**
   * The line that names its failure.
   */
  error: string | null;
  traceback: string | null;
  /**
   * What else the user should know of it, such as why it can't advance.
   */
  note: string;
  /**
   * Whether it can't advance until the user acts. `note` then says why.
   */
  is_stuck: boolean;
  /**
   * An application's status in Serve's words, such as `DEPLOYING`. Under the cell of an
   * earlier version, it is `REPLACED`.
   */
  status: string;
  /**
   * An application's route prefix.
   */
  route: string | null;
}
/**
 * One call in a stack or a traceback.
 */
export interface Frame {
  function: string;
  file: string;
  /**
   * If the code is a cell's, the line in that cell.
   */
  line: number;
  /**
   * That line's text, if it is known.
   */
  source: string;
  /**
   * If several of the cell's lines had that text, their numbers, including `line`.
   */
  equal_lines: number[];
  /**
   * The cell that has the code.
   */
  cell: CellRef | null;
  /**
   * Whether the code is Ray's or RayLab's.
   */
  is_internal: boolean;
  /**
   * What the traceback says between this frame and the next, such as the exception.
   */
  followed_by: string;
}
/**
 * A line of the user's own code, and the time spent in it or in the libraries that it calls.
 */
export interface LineTime {
  /**
   * Such as `cell [2], line 4`.
   */
  where: string;
  code: string;
  /**
   * Of all the time that was sampled, from 0 to 1.
   */
  share: number;
  frame: Frame;
}
/**
 * A task, actor or rank that waits in the debugger.
 */
export interface Pause {
  id: string;
  task_id: string;
  name: string;
  rank: number | null;
  pid: number;
  frame: Frame;
  /**
   * The exception that it failed with. Null at a breakpoint.
   */
  error: string | null;
  /**
   * Whether a command such as `next` has let it run on from `frame`.
   */
  is_stepping: boolean;
  /**
   * What it holds meanwhile, once Ray lists that.
   */
  resources: {
    [k: string]: number;
  };
  gpus: string[];
}
/**
 * The work of a cell's latest run, and what its earlier runs left alive.
 *
 * `done`, `total`, `metrics` and `curves` are what its tasks gave to `report`. A number that
 * several tasks have reported has a range, and no curve.
 */
export interface Cell {
  done: number | null;
  /**
   * Null if it is not known.
   */
  total: number | null;
  /**
   * The latest value of each reported number. Null stands for one that is not finite.
   */
  metrics: {
    [k: string]: number | null;
  };
  curves: Curve[];
  kernel_id: string;
  /**
   * The notebook's path on the server, or the script's name.
   */
  path: string;
  /**
   * Empty if only the notebook is known.
   */
  cell_id: string;
  execution_count: number | null;
  /**
   * The latest run's id, which never repeats, even after a restart.
   */
  id: string;
  cluster_id: string;
  /**
   * The latest run's number within its kernel. It changes when the cell runs again.
   */
  run_id: number;
  /**
   * The outcome of the latest run and all below it. It is `failed` as soon as any of that is.
   */
  state: 'waiting' | 'running' | 'finished' | 'failed' | 'cancelled';
  /**
   * Whether it, or an earlier run, has unfinished work that `POST cancel` would end.
   */
  cancellable: boolean;
  counts: Counts;
  /**
   * How many of `counts.finished` came from saved results.
   */
  reused: number;
  /**
   * How many of `reused` were answered at once. They never became tasks, so no list has them.
   */
  unlisted: number;
  ranges: Range[];
  /**
   * The slowest lines, the largest share first.
   */
  time_by_line: LineTime[];
  /**
   * How many lines the cell has printed, if the page that ran it may have closed. Otherwise 0.
   */
  printed_lines: number;
  /**
   * How many of its actors failed in their constructors.
   */
  failed_actors: number;
  workloads: Workload[];
  /**
   * The ranks of its latest `distributed` call.
   */
  ranks: Part[];
  /**
   * Earlier runs that are unfinished, or that failed after the cell had run again.
   */
  earlier_runs: Cell[];
  functions: FunctionProgress[];
  waiting: Waiting[];
  earlier: Counts;
  nested: Counts;
  /**
   * The live actors and placement groups that the cell or its tasks created.
   */
  held: Holder[];
  /**
   * The GPUs that its tasks are running on.
   */
  gpus: string[];
  /**
   * Null if it has held no GPU, or only simulated ones.
   */
  gpu_use: GpuUse | null;
  started_at: number;
  /**
   * When the latest run's last task ended.
   */
  ended_at: number | null;
  expected_end: number | null;
  /**
   * Whether it was deleted from the history. Its arguments, variables and logs are then gone.
   */
  is_deleted: boolean;
  advice: Advice[];
  pauses: Pause[];
  /**
   * Which detail is incomplete.
   */
  partial: string | null;
  /**
   * Why the work is gone, if its kernel or cluster is. Unfinished tasks count as cancelled.
   */
  lost: string | null;
}
/**
 * The body of `POST cancel`.
 */
export interface CancelRequest {
  kernel_id: string | null;
  cell_id: string | null;
  /**
   * The `id` of one run or program, in place of `kernel_id` and `cell_id`.
   */
  run: string | null;
  /**
   * One task, in place of all the cell's.
   */
  task_id: string | null;
  /**
   * End the worker processes of running tasks. Actors are left alive.
   */
  force: boolean;
}
/**
 * The answer to `POST cancel`.
 */
export interface CancelResult {
  /**
   * How many tasks were asked to stop.
   */
  requested: number;
  /**
   * The actors and groups that were running any of them. Such a call may end only on release.
   */
  actors: string[];
}
/**
 * The body of `POST release`.
 */
export interface ReleaseRequest {
  kernel_id: string | null;
  /**
   * In place of `kernel_id`, for a holder that no attached kernel has.
   */
  cluster_id: string | null;
  /**
   * A `Holder` that is an actor or a placement group.
   */
  id: string;
}
/**
 * A cluster that could be started, or connected to.
 */
export interface Profile {
  name: string;
  description: string;
  /**
   * Whether it starts without `simulate`.
   */
  available: boolean;
  /**
   * Why it is not available.
   */
  reason: string | null;
  /**
   * Whether it names a cluster that someone else runs. Its size is then not known here.
   */
  existing: boolean;
  /**
   * Whether its nodes have their own files and Python, apart from the server's.
   */
  remote: boolean;
  /**
   * Whether its configuration asks for simulation.
   */
  simulated: boolean;
  can_simulate: boolean;
  nodes: number;
  /**
   * Over all nodes.
   */
  gpus: number;
  /**
   * Bytes on its smallest GPU.
   */
  gpu_memory: number | null;
  /**
   * How many GPUs it has of each model.
   */
  gpu_models: {
    [k: string]: number;
  };
  /**
   * If RayLab gets machines for it, the sizes to offer. The first is the default.
   */
  sizes: string[];
  /**
   * The time limits to offer. The first is the default, and is empty if that is no limit.
   */
  times: string[];
}
/**
 * A kernel spec that the cluster could run in.
 */
export interface Environment {
  name: string;
  display_name: string;
  available: boolean;
  /**
   * Why it is not available.
   */
  reason: string | null;
  /**
   * The shell command that makes it available.
   */
  install: string | null;
  /**
   * False if its kernel is known not to start, as when its Python has been deleted.
   */
  starts: boolean;
}
/**
 * What `ray_init` starts when it names no profile and no cluster runs.
 */
export interface Selection {
  profile: string | null;
  simulate: boolean;
  /**
   * On Slurm, SSH or KubeRay: a number of nodes, or a shape such as `2x8xH100`.
   */
  size: string | null;
  /**
   * How long to keep those nodes, such as `2h` or `30m`.
   */
  time: string | null;
}
/**
 * The body of `POST ray_init`.
 */
export interface InitRequest {
  profile: string | null;
  simulate: boolean;
  /**
   * On Slurm, SSH or KubeRay: a number of nodes, or a shape such as `2x8xH100`.
   */
  size: string | null;
  /**
   * How long to keep those nodes, such as `2h` or `30m`.
   */
  time: string | null;
  /**
   * Replace the running cluster.
   */
  restart: boolean;
  /**
   * The kernel spec whose Python runs the cluster.
   */
  kernel_name: string | null;
}
/**
 * The body of `POST clusters/{id}/scale`.
 */
export interface ScaleRequest {
  /**
   * How many worker nodes to have.
   */
  nodes: number;
  /**
   * Remove nodes that run work, if too few are idle.
   */
  force: boolean;
}
/**
 * A worker node that RayLab has asked Slurm, SSH or KubeRay for.
 */
export interface ClusterNode {
  name: string;
  state: 'waiting' | 'starting' | 'running' | 'unknown' | 'lost';
  /**
   * Why it waits, was lost, or is not known.
   */
  reason: string;
  expires_at: number | null;
}
/**
 * Work on a cluster that is listed neither under a cell nor as a job.
 */
export interface OtherWork {
  /**
   * `notebook` stands for the actors and placement groups that a notebook's tasks created.
   */
  kind: 'script' | 'serve_application' | 'detached' | 'notebook';
  /**
   * The script's command, the application's or detached holder's name, or the notebook's path.
   */
  name: string;
  /**
   * How many of its tasks are running.
   */
  tasks: number;
  actors: number;
  placement_groups: number;
  /**
   * How many GPUs it has reserved.
   */
  gpus: number;
}
/**
 * A cluster and its state.
 */
export interface Cluster {
  /**
   * `local`, or the profile of any other cluster.
   */
  id: string;
  /**
   * Differs each time that a cluster starts, and never repeats.
   */
  lifetime_id: string;
  state: 'starting' | 'running' | 'stopping' | 'failed';
  profile: string;
  simulated: boolean;
  /**
   * Whether someone else runs it, so that RayLab connects and disconnects but never stops it.
   */
  existing: boolean;
  /**
   * Whether its nodes have their own files and Python, apart from the server's.
   */
  remote: boolean;
  /**
   * Whether it is there for particular notebooks' `ray.init()`, so that no other joins it.
   */
  private: boolean;
  /**
   * The step that a start has reached, or why the scheduler makes a node wait.
   */
  progress: string;
  /**
   * When the first of its nodes reaches its time limit.
   */
  expires_at: number | null;
  /**
   * If RayLab got its machines, the size that it has now.
   */
  size: string;
  worker_nodes: ClusterNode[];
  /**
   * How many worker nodes it may have. Null if it can't be scaled.
   */
  max_nodes: number | null;
  autoscales: boolean;
  address: string | null;
  /**
   * A path from the site's root.
   */
  dashboard_url: string | null;
  /**
   * Totals, under Ray's names.
   */
  resources: {
    [k: string]: number;
  };
  nodes: number;
  /**
   * Limits and fallbacks that shaped it.
   */
  notes: string[];
  /**
   * Why it failed or, while it runs, what is wrong with it.
   */
  error: Problem | null;
  /**
   * Unix time, like every time in these records.
   */
  started_at: number;
  kernel_name: string | null;
  python_version: string;
  ray_version: string;
  /**
   * The notebooks and scripts that use it.
   */
  attached: string[];
  /**
   * What else a stop or a disconnection would end, as of the latest poll.
   */
  other_work: OtherWork[];
  /**
   * False while Ray has not listed all of its work, so that there may be more than is shown.
   */
  work_is_known: boolean;
  /**
   * Its Ray Serve applications, whoever deployed them.
   */
  applications: Workload[];
  /**
   * The work of its jobs, and of scripts that don't use RayLab. `path` names each.
   */
  programs: Cell[];
  /**
   * Detached actors and placement groups that no cell or program lists.
   */
  detached: Holder[];
}
/**
 * A process that the driver lists on a GPU.
 */
export interface GpuProcess {
  pid: number;
  name: string;
  memory: number | null;
  /**
   * Null if the process can't be seen from here: on another machine, or outside a container.
   */
  is_ray: boolean | null;
  holder: Holder | null;
}
/**
 * What the driver reports. A metric that the device doesn't support is null.
 */
export interface GpuReading {
  /**
   * Percent.
   */
  utilization: number | null;
  memory_used: number | null;
  /**
   * Degrees Celsius.
   */
  temperature: number | null;
  /**
   * Watts.
   */
  power: number | null;
  utilization_history: number[];
  memory_history: number[];
  processes: GpuProcess[];
}
/**
 * A GPU or MIG slice.
 */
export interface GpuUsage {
  /**
   * As in a task's CUDA_VISIBLE_DEVICES.
   */
  id: string;
  /**
   * Short and unique in the cluster; `Cell.gpus` and `Task.gpus` use it.
   */
  label: string;
  /**
   * Its card's number in `nvidia-smi` on its machine. For a simulated GPU, its id.
   */
  index: number;
  /**
   * A MIG slice's device number on that card.
   */
  mig_index: number | null;
  model: string;
  memory: number | null;
  /**
   * From 0 to 1. Null if work on its node holds GPUs that Ray doesn't name.
   */
  reserved: number | null;
  holders: Holder[];
  /**
   * Null for a simulated GPU.
   */
  reading: GpuReading | null;
}
/**
 * One unit of a resource that a profile declares under `unit_resources`.
 */
export interface UnitUsage {
  resource: string;
  id: number;
  holders: Holder[];
}
/**
 * A node's resources.
 */
export interface NodeUsage {
  id: string;
  cluster_id: string;
  name: string;
  total: {
    [k: string]: number;
  };
  reserved: {
    [k: string]: number;
  };
  /**
   * The bytes of RAM that all processes on its machine, or in its container, really use.
   */
  memory_used: number | null;
  /**
   * The bytes of objects that Ray has moved to disk.
   */
  spilled: number;
  /**
   * Whether those include objects that have since been deleted.
   */
  spilled_is_total: boolean;
  gpus: GpuUsage[];
  /**
   * Those that are held.
   */
  units: UnitUsage[];
}
/**
 * How far a job that runs a notebook has come.
 */
export interface NotebookProgress {
  /**
   * The executed copy: its path on the server, or an absolute one if it lies outside.
   */
  copy_path: string;
  /**
   * Which code cell is running, from 1. After the job's end, the last that ran.
   */
  cell: number;
  cells: number;
  /**
   * That cell's first line.
   */
  source: string;
  /**
   * Why the copy can't be saved.
   */
  error: string | null;
}
/**
 * The body of `POST notebooks`.
 */
export interface NotebookRequest {
  path: string;
  /**
   * The kernel spec whose Python runs it on the local cluster.
   */
  kernel_name: string | null;
}
/**
 * A job that was submitted through Ray's Jobs API.
 */
export interface Job {
  id: string;
  cluster_id: string;
  /**
   * Its script or cell, or else its command.
   */
  name: string;
  /**
   * The cell that submitted it, if one did.
   */
  cell: CellRef | null;
  state: 'pending' | 'running' | 'succeeded' | 'failed' | 'stopped';
  /**
   * Ray's word on that state.
   */
  message: string;
  /**
   * When it was submitted.
   */
  started_at: number;
  ended_at: number | null;
  /**
   * Where its whole log is, relative to the cluster's `dashboard_url`. Null until it starts.
   */
  log_path: string | null;
  notebook: NotebookProgress | null;
}
/**
 * The result of one of the doctor's checks.
 */
export interface Finding {
  check: string;
  status: 'ok' | 'warning' | 'error';
  message: string;
  /**
   * Empty if the status is `ok`.
   */
  fix: string;
}
/**
 * The readings of one node. Older ones are further apart.
 */
export interface NodeChart {
  name: string;
  times: number[];
  /**
   * What the node doesn't report is left out.
   */
  series: UsageSeries[];
}
/**
 * One quantity of a node over time.
 */
export interface UsageSeries {
  /**
   * `gpu_utilization`, `gpu_memory`, `cpu`, `memory` or `object_store`.
   */
  name: string;
  /**
   * Percent or bytes, for each time. A node's GPUs count together. Null marks a gap.
   */
  values: (number | null)[];
  /**
   * 100, or the bytes that the node has.
   */
  limit: number;
}
/**
 * One task or actor call. Fields are null until Ray reports them, or once it forgets.
 */
export interface Task {
  id: string;
  /**
   * Its place in the order of submission, from 0.
   */
  index: number;
  name: string;
  state: 'waiting' | 'running' | 'finished' | 'failed' | 'cancelled';
  job_id: string;
  /**
   * In short form, such as `path='data/09.csv'`. Null if they were not kept.
   */
  arguments: string | null;
  /**
   * The line that names its failure.
   */
  error: string | null;
  paused: boolean;
  /**
   * Whether another task submitted it. These follow the run's own tasks.
   */
  is_nested: boolean;
  /**
   * A `distributed` call and a training run have one entry for each rank.
   */
  rank: number | null;
  /**
   * How many times it has been retried.
   */
  attempt: number;
  started_at: number | null;
  ended_at: number | null;
  node: string | null;
  node_id: string | null;
  pid: number | null;
  gpus: string[];
  /**
   * Its stack trace while it runs, relative to the dashboard.
   */
  stack_url: string | null;
  /**
   * The latest value of each number that it has reported.
   */
  metrics: {
    [k: string]: number | null;
  };
  /**
   * The most bytes of RAM that its process had, without the object store's shared pages.
   */
  peak_memory: number | null;
  /**
   * The most bytes that it had on one card.
   */
  peak_gpu_memory: number | null;
  /**
   * Only `GET numbers` fills in these and `config`.
   */
  curves: Curve[];
  /**
   * Its arguments. Nested names are joined with `/`, and other values are given as text.
   */
  config: {
    [k: string]: boolean | number | string | null;
  };
}
/**
 * Some of a cell's tasks.
 */
export interface TaskPage {
  tasks: Task[];
  /**
   * How many match the filter.
   */
  total: number;
  /**
   * In a timeline, each GPU's percentages while the run held it. The steps are times.
   */
  utilization: Curve[];
  /**
   * In a timeline, what the tasks' nodes used meanwhile.
   */
  nodes: NodeChart[];
}
/**
 * Failures with exactly the same message.
 */
export interface ErrorMessage {
  text: string;
  count: number;
  /**
   * The first ten.
   */
  tasks: Task[];
}
/**
 * A process that had memory on a node or a card.
 */
export interface MemoryUser {
  name: string;
  memory: number | null;
  cell: CellRef | null;
}
/**
 * How things stood when a task ran out of RAM or GPU memory.
 */
export interface MemoryShortage {
  /**
   * What the task held, and what it asked for.
   */
  message: string;
  /**
   * What else was there, the largest first.
   */
  others: MemoryUser[];
}
/**
 * Failures whose messages differ at most in their numbers.
 */
export interface ErrorGroup {
  /**
   * Numbers that differ are replaced by `…`.
   */
  cause: string;
  function: string;
  count: number;
  /**
   * The first task that failed this way.
   */
  task_id: string;
  /**
   * Which of its run's calls of that function this task was, from 1. Null for a nested task.
   */
  position: number | null;
  /**
   * That of the first task, like `frames` and `variables`.
   */
  traceback: string;
  hint: string;
  /**
   * The ids of the first 1,000 tasks.
   */
  tasks: string[];
  /**
   * The first 50 different messages.
   */
  messages: ErrorMessage[];
  frames: Frame[];
  /**
   * The local variables of the innermost frame of the user's own code, in short form.
   */
  variables: {
    [k: string]: string;
  };
  /**
   * That frame's function.
   */
  variables_of: string;
  memory: MemoryShortage | null;
}
/**
 * The end of what a task printed, with its colour codes.
 */
export interface TaskLog {
  out: string;
  err: string;
  truncated: boolean;
  /**
   * What it has besides that task's lines, if anything.
   */
  note: string;
  /**
   * Where all of `out` and of `err` is, masked, relative to the dashboard.
   */
  downloads: {
    [k: string]: string;
  };
}
/**
 * What one thread of a running task is doing.
 */
export interface ThreadStack {
  name: string;
  /**
   * The innermost comes last.
   */
  frames: Frame[];
}
/**
 * A stack that a profile found, without Ray's and RayLab's outer frames.
 */
export interface Sample {
  frames: Frame[];
  /**
   * How often it was found. In a whole run's profile, the milliseconds spent in it.
   */
  count: number;
}
/**
 * The body of `POST prompt`.
 */
export interface PromptRequest {
  kernel_id: string;
  /**
   * The `id` of a `Pause`.
   */
  pause: string;
  /**
   * One line for pdb.
   */
  command: string;
}
/**
 * A debugger's session so far.
 */
export interface Prompt {
  /**
   * The last 100 KB of its commands and output.
   */
  text: string;
}
/**
 * A message of the events socket. In a `change`, null stands for unchanged.
 */
export interface Update {
  type: 'snapshot' | 'change';
  now: number;
  /**
   * The one that was last started or connected to comes first.
   */
  clusters: Cluster[] | null;
  /**
   * The profile that was last picked or used.
   */
  selection: Selection | null;
  /**
   * The id of the cluster that a bare `%ray_init` means. That cluster may not be running.
   */
  current: string | null;
  /**
   * On a socket opened with `?nodes=changed`, only the `snapshot` has these.
   */
  nodes: NodeUsage[] | null;
  /**
   * On such a socket, the nodes that are new or have changed.
   */
  changed_nodes: NodeUsage[];
  /**
   * On such a socket, all the nodes in order. One that is not listed has gone.
   */
  node_ids: string[] | null;
  jobs: Job[] | null;
  /**
   * Changes when a run in the history has ended, or was moved or deleted.
   */
  history_version: number | null;
  /**
   * In a `change`, the cells that changed.
   */
  cells: Cell[];
  removed: CellRef[];
}
/**
 * A run or a job in the history. If it was cut off, `lost` says why.
 */
export interface SavedRun {
  done: number | null;
  /**
   * Null if it is not known.
   */
  total: number | null;
  /**
   * The latest value of each reported number. Null stands for one that is not finite.
   */
  metrics: {
    [k: string]: number | null;
  };
  curves: Curve[];
  kernel_id: string;
  /**
   * The notebook's path on the server, or the script's name.
   */
  path: string;
  /**
   * Empty if only the notebook is known.
   */
  cell_id: string;
  execution_count: number | null;
  /**
   * The latest run's id, which never repeats, even after a restart.
   */
  id: string;
  cluster_id: string;
  /**
   * The latest run's number within its kernel. It changes when the cell runs again.
   */
  run_id: number;
  /**
   * The outcome of the latest run and all below it. It is `failed` as soon as any of that is.
   */
  state: 'waiting' | 'running' | 'finished' | 'failed' | 'cancelled';
  /**
   * Whether it, or an earlier run, has unfinished work that `POST cancel` would end.
   */
  cancellable: boolean;
  counts: Counts;
  /**
   * How many of `counts.finished` came from saved results.
   */
  reused: number;
  /**
   * How many of `reused` were answered at once. They never became tasks, so no list has them.
   */
  unlisted: number;
  ranges: Range[];
  /**
   * The slowest lines, the largest share first.
   */
  time_by_line: LineTime[];
  /**
   * How many lines the cell has printed, if the page that ran it may have closed. Otherwise 0.
   */
  printed_lines: number;
  /**
   * How many of its actors failed in their constructors.
   */
  failed_actors: number;
  workloads: Workload[];
  /**
   * The ranks of its latest `distributed` call.
   */
  ranks: Part[];
  /**
   * Earlier runs that are unfinished, or that failed after the cell had run again.
   */
  earlier_runs: Cell[];
  functions: FunctionProgress[];
  waiting: Waiting[];
  earlier: Counts;
  nested: Counts;
  /**
   * The live actors and placement groups that the cell or its tasks created.
   */
  held: Holder[];
  /**
   * The GPUs that its tasks are running on.
   */
  gpus: string[];
  /**
   * Null if it has held no GPU, or only simulated ones.
   */
  gpu_use: GpuUse | null;
  started_at: number;
  /**
   * When the latest run's last task ended.
   */
  ended_at: number | null;
  expected_end: number | null;
  /**
   * Whether it was deleted from the history. Its arguments, variables and logs are then gone.
   */
  is_deleted: boolean;
  advice: Advice[];
  pauses: Pause[];
  /**
   * Which detail is incomplete.
   */
  partial: string | null;
  /**
   * Why the work is gone, if its kernel or cluster is. Unfinished tasks count as cancelled.
   */
  lost: string | null;
  /**
   * The cell's code when it ran, up to 10,000 characters.
   */
  source: string;
  profile: string;
  simulated: boolean;
  /**
   * Whether someone else ran its cluster.
   */
  existing: boolean;
  saved_at: number;
  /**
   * Whether it is still running, under this server or another.
   */
  is_live: boolean;
  job: Job | null;
}
/**
 * The answer to `GET history`.
 */
export interface HistoryPage {
  /**
   * The newest come first.
   */
  runs: SavedRun[];
  has_more: boolean;
  /**
   * Why runs can't be saved or read.
   */
  problem: Problem | null;
}
/**
 * When one run of a cell had work.
 */
export interface CellSpan {
  kernel_id: string;
  /**
   * The notebook's path on the server, or the script's name.
   */
  path: string;
  /**
   * Empty if only the notebook is known.
   */
  cell_id: string;
  execution_count: number | null;
  started_at: number;
  ended_at: number;
}
/**
 * The answer to `GET clusters/{id}/charts`.
 */
export interface ClusterCharts {
  since: number;
  until: number;
  nodes: NodeChart[];
  /**
   * How many nodes have readings in that time.
   */
  total: number;
  cells: CellSpan[];
}
/**
 * Variables, or an actor, and the objects that only they keep in the store.
 */
export interface ObjectHolder {
  /**
   * The notebook.
   */
  path: string;
  /**
   * Such as `refs`, or `refs, Out[4]` for objects that both hold.
   */
  name: string;
  size: number;
  /**
   * How much of that is on disk, as far as the notebook knows.
   */
  spilled: number;
  /**
   * Such as `10 results of make, cell [7]`.
   */
  content: string;
  /**
   * The code that frees them. It may have several lines, and is empty if there is none.
   */
  release: string;
}
/**
 * The answer to `GET clusters/{id}/objects`. Sizes are in bytes, over all nodes.
 */
export interface ObjectStore {
  used: number;
  total: number;
  spilled: number;
  /**
   * The largest come first.
   */
  holders: ObjectHolder[];
  /**
   * What the list leaves out.
   */
  notes: string[];
}
