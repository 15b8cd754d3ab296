"""A run's tasks, errors, logs and stacks, and the debugger's prompt."""

from pydantic import Field

from .base import Record, Request
from .cells import CellRef, Curve, Frame, Simple, TaskState
from .usage import NodeChart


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
    node_id: str | None = None
    pid: int | None = None
    gpus: list[str] = []
    stack_url: str | None = None
    """Its stack trace while it runs, relative to the dashboard."""
    metrics: dict[str, float | None] = {}
    """The latest value of each number that it has reported."""
    peak_memory: int | None = None
    """The most bytes of RAM that its process had, without the object store's shared pages."""
    peak_gpu_memory: int | None = None
    """The most bytes that it had on one card."""
    curves: list[Curve] = []
    """Only `GET numbers` fills in these and `config`."""
    config: dict[str, Simple] = {}
    """Its arguments. Nested names are joined with `/`, and other values are given as text."""


class TaskPage(Record):
    """Some of a cell's tasks."""

    tasks: list[Task]
    total: int
    """How many match the filter."""
    utilization: list[Curve] = []
    """In a timeline, each GPU's percentages while the run held it. The steps are times."""
    nodes: list[NodeChart] = []
    """In a timeline, what the tasks' nodes used meanwhile."""


class ErrorMessage(Record):
    """Failures with exactly the same message."""

    text: str
    count: int
    tasks: list[Task]
    """The first ten."""


class MemoryUser(Record):
    """A process that had memory on a node or a card."""

    name: str
    memory: int | None
    cell: CellRef | None = None


class MemoryShortage(Record):
    """How things stood when a task ran out of RAM or GPU memory."""

    message: str
    """What the task held, and what it asked for."""
    others: list[MemoryUser] = []
    """What else was there, the largest first."""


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
    memory: MemoryShortage | None = None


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
    """How often it was found. In a whole run's profile, the milliseconds spent in it."""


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
