"""The records of the HTTP API and the events socket.

This is their one definition: `make generate` derives TypeScript types and a docs page from it.
"""

import os
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

# Reading the fields' docstrings would double the time to import RayLab, and only the generator
# needs them.
_HAS_DESCRIPTIONS = "RAYLAB_DESCRIBE_RECORDS" in os.environ

TaskState = Literal["waiting", "running", "finished", "failed", "cancelled"]
Reason = Literal[
    "busy", "infeasible", "dependency", "actor", "starting", "no_worker", "scaling", "unknown"
]
WorkloadKind = Literal["data", "train", "tune", "serve"]
HolderForm = Literal["task", "actor", "job", "placement_group", "actor_group", WorkloadKind]


class Record(BaseModel):
    model_config = ConfigDict(
        use_attribute_docstrings=_HAS_DESCRIPTIONS,
        json_schema_serialization_defaults_required=True,
        defer_build=True,
    )


class Request(BaseModel):
    model_config = ConfigDict(
        use_attribute_docstrings=_HAS_DESCRIPTIONS, extra="forbid", strict=True, defer_build=True
    )


class Problem(Record):
    """An error."""

    code: str
    message: str
    """The cause."""
    hint: str = ""
    """The way out."""
    log: str = ""
    """The end of Ray's log, if Ray failed."""


class Profile(Record):
    """A cluster that could be started, or connected to."""

    name: str
    description: str
    available: bool
    """Whether it starts without `simulate`."""
    reason: str | None
    """Why it is not available."""
    existing: bool = False
    """Whether it names a cluster that someone else runs. Its size is then not known here."""
    remote: bool = False
    """Whether its nodes have their own files and Python, apart from the server's."""
    simulated: bool = False
    """Whether its configuration asks for simulation."""
    can_simulate: bool = False
    nodes: int = 0
    gpus: int = 0
    """Over all nodes."""
    gpu_memory: int | None = None
    """Bytes on its smallest GPU."""
    gpu_models: dict[str, int] = {}
    """How many GPUs it has of each model."""
    sizes: list[str] = []
    """If RayLab gets machines for it, the sizes to offer. The first is the default."""
    times: list[str] = []
    """The time limits to offer. The first is the default, and is empty if that is no limit."""


class Environment(Record):
    """A kernel spec that the cluster could run in."""

    name: str
    display_name: str
    available: bool
    reason: str | None
    """Why it is not available."""
    install: str | None
    """The shell command that makes it available."""
    starts: bool
    """False if its kernel is known not to start, as when its Python has been deleted."""


class Selection(Request):
    """What `ray_init` starts when it names no profile and no cluster runs."""

    profile: str | None = Field(None, max_length=200)
    simulate: bool = False
    size: str | None = Field(None, max_length=200)
    """On Slurm, SSH or KubeRay: a number of nodes, or a shape such as `2x8xH100`."""
    time: str | None = Field(None, max_length=200)
    """How long to keep those nodes, such as `2h` or `30m`."""


class InitRequest(Selection):
    """The body of `POST ray_init`."""

    restart: bool = False
    """Replace the running cluster."""
    kernel_name: str | None = Field(None, max_length=200)
    """The kernel spec whose Python runs the cluster."""


class ScaleRequest(Request):
    """The body of `POST clusters/{id}/scale`."""

    nodes: int = Field(ge=0, le=10_000)
    """How many worker nodes to have."""
    force: bool = False
    """Remove nodes that run work, if too few are idle."""


class ClusterNode(Record):
    """A worker node that RayLab has asked Slurm, SSH or KubeRay for."""

    name: str
    state: Literal["waiting", "starting", "running", "unknown", "lost"]
    reason: str = ""
    """Why it waits, was lost, or is not known."""
    expires_at: float | None = None


class OtherWork(Record):
    """Work on a cluster that is listed neither under a cell nor as a job."""

    kind: Literal["script", "serve_application", "detached", "notebook"]
    """`notebook` stands for the actors and placement groups that a notebook's tasks created."""
    name: str
    """The script's command, the application's or detached holder's name, or the notebook's path."""
    tasks: int = 0
    """How many of its tasks are running."""
    actors: int = 0
    placement_groups: int = 0
    gpus: float = 0
    """How many GPUs it has reserved."""


class Cluster(Record):
    """A cluster and its state."""

    id: str
    """`local`, or the profile of any other cluster."""
    lifetime_id: str = ""
    """Differs each time that a cluster starts, and never repeats."""
    state: Literal["starting", "running", "stopping", "failed"]
    profile: str
    simulated: bool
    existing: bool = False
    """Whether someone else runs it, so that RayLab connects and disconnects but never stops it."""
    remote: bool = False
    """Whether its nodes have their own files and Python, apart from the server's."""
    private: bool = False
    """Whether it is there for particular notebooks' `ray.init()`, so that no other joins it."""
    progress: str = ""
    """The step that a start has reached, or why the scheduler makes a node wait."""
    expires_at: float | None = None
    """When the first of its nodes reaches its time limit."""
    size: str = ""
    """If RayLab got its machines, the size that it has now."""
    worker_nodes: list[ClusterNode] = []
    max_nodes: int | None = None
    """How many worker nodes it may have. Null if it can't be scaled."""
    autoscales: bool = False
    address: str | None = None
    dashboard_url: str | None = None
    """A path from the site's root."""
    resources: dict[str, float] = {}
    """Totals, under Ray's names."""
    nodes: int = 0
    notes: list[str] = []
    """Limits and fallbacks that shaped it."""
    error: Problem | None = None
    """Why it failed or, while it runs, what is wrong with it."""
    started_at: float
    """Unix time, like every time in these records."""
    kernel_name: str | None = None
    python_version: str = ""
    ray_version: str = ""
    attached: list[str] = []
    """The notebooks and scripts that use it."""
    other_work: list[OtherWork] = []
    """What else a stop or a disconnection would end, as of the latest poll."""
    work_is_known: bool = False
    """False while Ray has not listed all of its work, so that there may be more than is shown."""
    applications: list["Workload"] = []
    """Its Ray Serve applications, whoever deployed them."""
    programs: list["Cell"] = []
    """The work of its jobs, and of scripts that don't use RayLab. `path` names each."""
    detached: list["Holder"] = []
    """Detached actors and placement groups that no cell or program lists."""


class Counts(Record):
    """Tasks and actor calls, by state."""

    waiting: int = 0
    running: int = 0
    finished: int = 0
    failed: int = 0
    cancelled: int = 0

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(**{state: count + getattr(other, state) for state, count in self})

    @property
    def unfinished(self) -> int:
        return self.waiting + self.running

    @property
    def total(self) -> int:
        return sum(count for _, count in self)


class CellRef(Record):
    """A notebook cell."""

    kernel_id: str
    path: str
    """The notebook's path on the server, or the script's name."""
    cell_id: str
    """Empty if only the notebook is known."""
    execution_count: int | None


class Holder(Record):
    """Something that holds resources."""

    kind: Literal["task", "actor", "placement_group"]
    form: HolderForm
    """What users know it as. What a library manages has the form of that library's workload."""
    id: str
    label: str
    """Its function, class, job id, workload or given name. A placement group may have none."""
    name: str
    """Its label in words, such as `placement group train`."""
    count: int = 1
    """How many tasks of one function and cell this stands for."""
    idle: bool = False
    """An actor with no call in flight."""
    pending: bool = False
    """An actor or placement group that is not placed yet, and so holds nothing."""
    releasable: bool = False
    """An actor or placement group that `POST release` can end."""
    deletable: bool = False
    """A replica of the application `label`, which ends when that application is deleted."""
    resources: dict[str, float] = {}
    cell: CellRef | None = None
    """Null for work that no attached notebook submitted."""


class Waiting(Record):
    """Work that waits for one reason."""

    reason: Reason
    count: int
    """Tasks and calls; 0 if what waits is an actor, a placement group or a nested task."""
    message: str
    """The cause and the way out."""
    name: str = ""
    """The function, actor or placement group."""
    holders: list[Holder] = []
    can_add_node: bool = False
    """Whether the cluster may have one more node, which would help."""


class FunctionProgress(Record):
    """One function's share of a cell's counts."""

    name: str
    actor_class: str | None = None
    """The class, if the function is an actor's method."""
    counts: Counts


class Advice(Record):
    """Something about a cell's work that the user may want to change."""

    code: Literal["old_code", "gpu_idle", "gpu_oversized", "gpu_shared"]
    message: str


class Curve(Record):
    """The history of one reported number, thinned to at most 100 points. All values are finite."""

    name: str
    steps: list[float]
    values: list[float]


class GpuUse(Record):
    """What a run made of real GPUs, from readings every second or two."""

    seconds: float
    """The time for which it held GPUs, times their number, which may be a fraction."""
    utilization: float | None
    """The mean, in percent, of the readings at which it had a card to itself."""
    peak_memory: int | None
    """The most bytes that it used on one card."""
    memory: int | None
    """The bytes that this card has."""


class Progress(Record):
    """How far some work has come, in its own units."""

    done: float | None = None
    total: float | None = None
    """Null if it is not known."""
    metrics: dict[str, float | None] = {}
    """The latest value of each reported number. Null stands for one that is not finite."""
    curves: list[Curve] = []


class Part(Progress):
    """An operator, a rank, a trial or a deployment."""

    name: str
    state: TaskState
    rate: float | None = None
    """How much `done` grows in a second."""
    config: dict[str, bool | int | float | str | None] = {}
    """A trial's parameters. Nested keys are joined with `/`, and other values are given as text."""
    error: str | None = None
    """The line that names its failure."""
    traceback: str | None = None
    mark: Literal["best", "slowest", "silent"] | None = None
    """The best trial, the operator that is the bottleneck, or a rank that the others wait for."""
    note: str = ""
    """What else the user should know of it."""
    rank: int | None = None
    task_id: str | None = None
    """What `GET log` takes for its log."""
    node: str | None = None
    gpus: list[str] = []
    stack_url: str | None = None
    """Its stack trace while it runs, relative to the dashboard."""


class Workload(Progress):
    """One execution of a dataset, one training or tuning run, or one Serve application."""

    id: str
    kind: WorkloadKind
    name: str
    state: TaskState
    unit: str = ""
    """What `done` and `total` count: `rows`, `steps`, `trials` or `replicas`."""
    parts: list[Part] = []
    rate: float | None = None
    """How much `done` grows in a second."""
    expected_end: float | None = None
    error: str | None = None
    """The line that names its failure."""
    traceback: str | None = None
    note: str = ""
    """What else the user should know of it, such as why it can't advance."""
    is_stuck: bool = False
    """Whether it can't advance until the user acts. `note` then says why."""
    status: str = ""
    """An application's status in Serve's words, such as `DEPLOYING`. Under the cell of an
    earlier version, it is `REPLACED`."""
    route: str | None = None
    """An application's route prefix."""


class Frame(Record):
    """One call in a stack or a traceback."""

    function: str
    file: str
    line: int
    """If the code is a cell's, the line in that cell."""
    source: str = ""
    """That line's text, if it is known."""
    equal_lines: list[int] = []
    """If several of the cell's lines had that text, their numbers, including `line`."""
    cell: CellRef | None = None
    """The cell that has the code."""
    is_internal: bool = False
    """Whether the code is Ray's or RayLab's."""
    followed_by: str = ""
    """What the traceback says between this frame and the next, such as the exception."""


class Pause(Record):
    """A task, actor or rank that waits in the debugger."""

    id: str
    task_id: str
    name: str
    rank: int | None = None
    pid: int
    frame: Frame
    error: str | None = None
    """The exception that it failed with. Null at a breakpoint."""
    is_stepping: bool = False
    """Whether a command such as `next` has let it run on from `frame`."""
    resources: dict[str, float] = {}
    """What it holds meanwhile, once Ray lists that."""
    gpus: list[str] = []


class Cell(CellRef, Progress):
    """The work of a cell's latest run, and what its earlier runs left alive.

    `done`, `total`, `metrics` and `curves` are what its tasks gave to `report`.
    """

    id: str
    """The latest run's id, which never repeats, even after a restart."""
    cluster_id: str
    run_id: int
    """The latest run's number within its kernel. It changes when the cell runs again."""
    state: TaskState = "finished"
    """The outcome of the latest run and all below it. It is `failed` as soon as any of that is."""
    cancellable: bool = False
    """Whether it, or an earlier run, has unfinished work that `POST cancel` would end."""
    counts: Counts
    """Sums to the tasks and actor calls that the latest run submitted, apart from libraries'."""
    failed_actors: int = 0
    """How many of its actors failed in their constructors."""
    workloads: list[Workload] = []
    ranks: list[Part] = []
    """The ranks of its latest `distributed` call."""
    earlier_runs: list["Cell"] = []
    """Earlier runs that are unfinished, or that failed after the cell had run again."""
    functions: list[FunctionProgress]
    waiting: list[Waiting]
    earlier: Counts
    """Unfinished work of earlier runs."""
    nested: Counts
    """Tasks that the cell's tasks submitted."""
    held: list[Holder]
    """The live actors and placement groups that the cell or its tasks created."""
    gpus: list[str]
    """The GPUs that its tasks are running on."""
    gpu_use: GpuUse | None = None
    """Null if it has held no GPU, or only simulated ones."""
    started_at: float
    ended_at: float | None
    """When the latest run's last task ended."""
    expected_end: float | None
    is_deleted: bool = False
    """Whether it was deleted from the history. Its arguments, variables and logs are then gone."""
    advice: list[Advice] = []
    pauses: list[Pause] = []
    partial: str | None
    """Which detail is incomplete."""
    lost: str | None
    """Why the work is gone, if its kernel or cluster is. Unfinished tasks count as cancelled."""


class SavedRun(Cell):
    """A run or a job in the history. If it was cut off, `lost` says why."""

    source: str = ""
    """The cell's code when it ran, up to 10,000 characters."""
    profile: str
    simulated: bool
    existing: bool
    """Whether someone else ran its cluster."""
    saved_at: float = 0
    is_live: bool = False
    """Whether it is still running, under this server or another."""
    job: "Job | None" = None


class HistoryPage(Record):
    """The answer to `GET history`."""

    runs: list[SavedRun]
    """The newest come first."""
    has_more: bool = False
    problem: Problem | None = None
    """Why runs can't be saved or read."""


class PromptRequest(Request):
    """The body of `POST prompt`."""

    kernel_id: str = Field(max_length=200)
    pause: str = Field(max_length=200)
    """The `id` of a `Pause`."""
    command: str = Field(max_length=10_000, pattern=r"^[^\x00-\x08\x0a-\x1f]*$")
    """One line for pdb."""


class Prompt(Record):
    """A debugger's session so far."""

    text: str
    """The last 100 KB of its commands and output."""


class CancelRequest(Request):
    """The body of `POST cancel`."""

    kernel_id: str | None = Field(None, max_length=200)
    cell_id: str | None = Field(None, max_length=200)
    run: str | None = Field(None, max_length=200)
    """The `id` of one run or program, in place of `kernel_id` and `cell_id`."""
    task_id: str | None = Field(None, pattern="^[0-9a-f]{48}$")
    """One task, in place of all the cell's."""
    force: bool = False
    """End the worker processes of running tasks. Actors are left alive."""


class CancelResult(Record):
    """The answer to `POST cancel`."""

    requested: int
    """How many tasks were asked to stop."""
    actors: list[str]
    """The ids of the actors that were running any of them. Such a call may end only on release."""


class ReleaseRequest(Request):
    """The body of `POST release`."""

    kernel_id: str | None = Field(None, max_length=200)
    cluster_id: str | None = Field(None, max_length=200)
    """In place of `kernel_id`, for a holder that no attached kernel has."""
    id: str = Field(pattern="^[0-9a-f]{1,64}$")
    """A `Holder` that is an actor or a placement group."""


class Task(Record):
    """One task or actor call. Fields are null until Ray reports them, or once it forgets."""

    id: str
    index: int
    """Its place in the order of submission, from 0."""
    name: str
    state: TaskState
    job_id: str
    arguments: str | None = None
    """In short form, such as `path='data/09.csv'`. Null if they were not kept."""
    error: str | None = None
    """The line that names its failure."""
    paused: bool = False
    is_nested: bool = False
    """Whether another task submitted it. These follow the run's own tasks."""
    rank: int | None = None
    """A `distributed` call and a training run have one entry for each rank."""
    attempt: int = 0
    """How many times it has been retried."""
    started_at: float | None = None
    ended_at: float | None = None
    node: str | None = None
    pid: int | None = None
    gpus: list[str] = []
    stack_url: str | None = None
    """Its stack trace while it runs, relative to the dashboard."""


class TaskPage(Record):
    """Some of a cell's tasks."""

    tasks: list[Task]
    total: int
    """How many match the filter."""
    utilization: list[Curve] = []
    """In a timeline, each GPU's percentages while the run held it. The steps are times."""


class ErrorMessage(Record):
    """Failures with exactly the same message."""

    text: str
    count: int
    tasks: list[Task]
    """The first ten."""


class ErrorGroup(Record):
    """Failures whose messages differ at most in their numbers."""

    cause: str
    """Numbers that differ are replaced by `…`."""
    function: str
    count: int
    task_id: str
    """The first task that failed this way."""
    position: int | None = None
    """Which of its run's calls of that function this task was, from 1. Null for a nested task."""
    traceback: str
    """That of the first task, like `frames` and `variables`."""
    hint: str
    tasks: list[str] = []
    """The ids of the first 1,000 tasks."""
    messages: list[ErrorMessage] = []
    """The first 50 different messages."""
    frames: list[Frame] = []
    variables: dict[str, str] = {}
    """The local variables of the innermost frame of the user's own code, in short form."""
    variables_of: str = ""
    """That frame's function."""


class TaskLog(Record):
    """The end of what a task printed, with its colour codes."""

    out: str
    err: str
    truncated: bool
    note: str = ""
    """What it has besides that task's lines, if anything."""
    downloads: dict[str, str] = {}
    """Where all of `out` and of `err` is, masked, relative to the dashboard."""


class ThreadStack(Record):
    """What one thread of a running task is doing."""

    name: str
    frames: list[Frame]
    """The innermost comes last."""


class Sample(Record):
    """A stack that a profile found, without Ray's and RayLab's outer frames."""

    frames: list[Frame]
    count: int


class GpuProcess(Record):
    """A process that the driver lists on a GPU."""

    pid: int
    name: str
    memory: int | None
    is_ray: bool | None
    """Null if the process can't be seen from here: on another machine, or outside a container."""
    holder: Holder | None


class GpuReading(Record):
    """What the driver reports. A metric that the device doesn't support is null."""

    utilization: int | None
    """Percent."""
    memory_used: int | None
    temperature: int | None
    """Degrees Celsius."""
    power: float | None
    """Watts."""
    utilization_history: list[int]
    memory_history: list[int]
    processes: list[GpuProcess]


class GpuUsage(Record):
    """A GPU or MIG slice."""

    id: str
    """As in a task's CUDA_VISIBLE_DEVICES."""
    label: str
    """Short and unique in the cluster; `Cell.gpus` and `Task.gpus` use it."""
    index: int = 0
    """Its card's number in `nvidia-smi` on its machine. For a simulated GPU, its id."""
    mig_index: int | None = None
    """A MIG slice's device number on that card."""
    model: str
    memory: int | None
    reserved: float | None
    """From 0 to 1. Null if work on its node holds GPUs that Ray doesn't name."""
    holders: list[Holder]
    reading: GpuReading | None
    """Null for a simulated GPU."""


class UnitUsage(Record):
    """One unit of a resource that a profile declares under `unit_resources`."""

    resource: str
    id: int
    holders: list[Holder]


class NodeUsage(Record):
    """A node's resources."""

    id: str
    cluster_id: str
    name: str
    total: dict[str, float]
    reserved: dict[str, float]
    gpus: list[GpuUsage]
    units: list[UnitUsage]
    """Those that are held."""


class Job(Record):
    """A job that was submitted through Ray's Jobs API."""

    id: str
    cluster_id: str
    name: str
    """Its script or cell, or else its command."""
    cell: CellRef | None = None
    """The cell that submitted it, if one did."""
    state: Literal["pending", "running", "succeeded", "failed", "stopped"]
    message: str
    """Ray's word on that state."""
    started_at: float
    """When it was submitted."""
    ended_at: float | None
    log_path: str | None = None
    """Where its whole log is, relative to the cluster's `dashboard_url`. Null until it starts."""

    @property
    def is_active(self) -> bool:
        return self.state in ("pending", "running")


class Finding(Record):
    """The result of one of the doctor's checks."""

    check: str
    status: Literal["ok", "warning", "error"]
    message: str
    fix: str = ""
    """Empty if the status is `ok`."""


class Update(Record):
    """A message of the events socket. In a `change`, null stands for unchanged."""

    type: Literal["snapshot", "change"]
    now: float
    clusters: list[Cluster] | None = None
    """The one that was last started or connected to comes first."""
    selection: Selection | None = None
    """The profile that was last picked or used."""
    current: str | None = None
    """The id of the cluster that a bare `%ray_init` means. That cluster may not be running."""
    nodes: list[NodeUsage] | None = None
    """On a socket opened with `?nodes=changed`, only the `snapshot` has these."""
    changed_nodes: list[NodeUsage] = []
    """On such a socket, the nodes that are new or have changed."""
    node_ids: list[str] | None = None
    """On such a socket, all the nodes in order. One that is not listed has gone."""
    jobs: list[Job] | None = None
    history_version: int | None = None
    """Changes when a run in the history has ended, or was moved or deleted."""
    cells: list[Cell] = []
    """In a `change`, the cells that changed."""
    removed: list[CellRef] = []
