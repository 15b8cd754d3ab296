"""A cell's work, as its strip shows it."""

from typing import Literal

from pydantic import Field

from ..spec import WorkloadKind
from .base import Record, Request

TaskState = Literal["waiting", "running", "finished", "failed", "cancelled"]
Reason = Literal[
    "busy",
    "infeasible",
    "dependency",
    "actor",
    "starting",
    "loading",
    "no_worker",
    "scaling",
    "unknown",
]
Simple = bool | int | float | str | None
HolderForm = Literal[
    "task", "actor", "job", "placement_group", "actor_group", "ranks", "loaded", WorkloadKind
]


class Counts(Record):
    """Tasks and actor calls, by state."""

    waiting: int = 0
    running: int = 0
    finished: int = 0
    failed: int = 0
    cancelled: int = 0

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(**{state: n + getattr(other, state) for state, n in vars(self).items()})

    @property
    def unfinished(self) -> int:
        return self.waiting + self.running

    @property
    def total(self) -> int:
        return sum(vars(self).values())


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
    """An actor, or the ranks of `%%ray`, with no call in flight."""
    loading: bool = False
    """A worker of the form `loaded` that is still running its `setup` function, `label`."""
    pending: bool = False
    """An actor or placement group that is not placed yet, and so holds nothing."""
    releasable: bool = False
    """An actor or placement group that `POST release` can end."""
    deletable: bool = False
    """A replica of the application `label`, which ends when that application is deleted."""
    resources: dict[str, float] = {}
    gpus: list[str] = []
    """For the ranks of `%%ray`, which GPUs they hold."""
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

    code: Literal[
        "old_code",
        "gpu_idle",
        "gpu_oversized",
        "gpu_shared",
        "cache_miss",
        "cache_earlier",
        "cache_unsaved",
        "slow_setup",
        "memory",
    ]
    message: str
    snippet: str = ""
    """Code that follows the advice, to be pasted as it is."""


class Curve(Record):
    """The history of one reported number, thinned to at most 100 points. All values are finite."""

    name: str
    steps: list[float]
    values: list[float]


class Range(Record):
    """How far the latest values of a number lie apart, among the tasks that have reported it."""

    name: str
    low: float | None
    high: float | None
    """Like `low`, it is null if no value is finite."""
    count: int
    """How many tasks have reported it."""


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
    config: dict[str, Simple] = {}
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


class LineTime(Record):
    """A line of the user's own code, and the time spent in it or in the libraries that it calls."""

    where: str
    """Such as `cell [2], line 4`."""
    code: str
    share: float
    """Of all the time that was sampled, from 0 to 1."""
    frame: Frame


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

    `done`, `total`, `metrics` and `curves` are what its tasks gave to `report`. A number that
    several tasks have reported has a range, and no curve.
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
    reused: int = 0
    """How many of `counts.finished` came from saved results."""
    unlisted: int = 0
    """How many of `reused` were answered at once. They never became tasks, so no list has them."""
    ranges: list[Range] = []
    time_by_line: list[LineTime] = []
    """The slowest lines, the largest share first."""
    printed_lines: int = 0
    """How many lines the cell has printed, if the page that ran it may have closed. Otherwise 0."""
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
    """The actors and groups that were running any of them. Such a call may end only on release."""


class ReleaseRequest(Request):
    """The body of `POST release`."""

    kernel_id: str | None = Field(None, max_length=200)
    cluster_id: str | None = Field(None, max_length=200)
    """In place of `kernel_id`, for a holder that no attached kernel has."""
    id: str = Field(pattern="^[0-9a-f]{1,64}$")
    """A `Holder` that is an actor or a placement group."""
