"""The messages that a kernel and the service send each other.

Each is a `Message[T]`, where `T` is the type of its reply. The two ends may run different releases
of RayLab, so a change to a released message needs a new `link.VERSION`.
"""

from typing import Any, Generic, Literal, TypeVar

from ..failures.causes import Capture
from ..failures.tracebacks import CellSource
from ..profiles.plan import Settings
from ..records.cancel_plan import CancelPlan
from ..records.jobs import Submission
from ..records.listing import Doubts, Listed
from ..records.objects import NotebookObjects
from ..records.wire import (
    CancelResult,
    Cell,
    Cluster,
    ErrorGroup,
    HistoryPage,
    Job,
    ObjectStore,
    Prompt,
    Record,
    Sample,
    Task,
    TaskLog,
    TaskPage,
    TaskState,
    Update,
)
from ..records.work import Node, Owner, Report

Reply = TypeVar("Reply")


class Message(Record, Generic[Reply]):
    """A request or a notification. Its class's name identifies it on the socket."""


class Interpreter(Record):
    """A Python to run a cluster in. Ray needs the same versions in a cluster and its drivers."""

    python: str
    environ: dict[str, str]
    kernel_name: str | None = None


class KernelIdentity(Record):
    kernel_id: str
    name: str
    """The notebook's or the script's file name."""
    location: str = ""
    """Its absolute path, under which the history keeps its runs."""
    pid: int


class ConnectionInfo(Record):
    """What a kernel needs, besides the address, to become a driver of a cluster."""

    token_path: str | None = None
    is_loopback: bool = False
    """Whether the whole cluster listens on loopback only. Its drivers must then do the same."""
    dashboard_url: str | None = None
    """Where Ray's own tools reach the dashboard, if they can't find it through the GCS."""
    worker_directory: str | None = None
    """Where a driver leaves its environment for the worker launcher, if the cluster uses that."""
    node_address: str | None = None
    """The address of the head on this machine, if the workers are on other machines."""
    needs_uploads: bool = False
    """Whether the driver should upload its modules and variables, which workers would lack."""
    nodes: list[Node] = []
    addable: list[Node] = []
    """The kinds of node that the profile says an autoscaler can add."""


class RayInitCall(Record):
    """What a plain `ray.init()` asks for."""

    wants: Literal["any", "own", "running", "watching"]
    """Any suitable cluster, one of its own, one that RayLab runs already, or only to be watched on
    the cluster that Ray has connected it to."""
    address: str | None = None
    dashboard_urls: list[str] = []
    """Where that cluster's dashboard may be, the likeliest first."""


class JoinReply(Record):
    attachment_id: str | None
    """Names this attachment in later messages. None if the cluster has no address to attach to."""
    cluster: Cluster
    connection: ConnectionInfo
    has_panel: bool
    notes: list[str] = []
    """What this kernel should know about joining that cluster."""


# From a kernel to the service


class Join(Message[JoinReply]):
    """Start or find a cluster, and reserve an attachment to it."""

    settings: Settings
    restart: bool
    interpreter: Interpreter
    identity: KernelIdentity
    has_own_ray: bool = False
    """Whether the kernel is giving up a plain `ray.init()` for this."""
    ray_init: RayInitCall | None = None
    """Given if the request comes from a plain `ray.init()`."""


class Attached(Message[None]):
    """The kernel has become a driver."""

    attachment_id: str
    job_id: str
    addable: list[Node]
    has_probe: bool = False


class Detached(Message[None]):
    """The kernel has left its cluster by itself."""

    attachment_id: str | None
    """If this is None, the kernel gives up an attachment that it has not completed."""
    reason: str


class ReportWork(Message[None]):
    attachment_id: str
    report: Report


class NoteGpus(Message[None]):
    """For each task that has just started, its node's ids for the GPUs that it was given."""

    attachment_id: str
    gpus: dict[str, list[str]]


class AddSecret(Message[None]):
    """A value to mask in what the service reads from Ray. It is kept only in memory."""

    value: str


class GetStatus(Message[Update]):
    """Read the clusters and the queue."""


class GetOwnRuns(Message[list[Cell]]):
    """Read some of this kernel's runs, for a front end without strips."""

    run_ids: list[int]
    polls: bool
    """Whether to read the cluster first."""


class GetOwnErrors(Message[list[ErrorGroup]]):
    id: str
    """The `id` of one of this kernel's runs."""


class ExplainDeath(Message[str]):
    """How an actor's process ended, in words. The reply is empty while that is unknown."""

    actor_id: str


class GetHistory(Message[HistoryPage]):
    identity: KernelIdentity
    limit: int
    offset: int = 0
    location: str | None = None
    """The absolute path of another notebook or script than this kernel's."""


class GetSavedTasks(Message[dict[str, list[Task]]]):
    """Read the tasks that the history has of these runs. A run that has gone is left out."""

    ids: list[str]


class GetObjects(Message[ObjectStore]):
    """List what this kernel keeps in the object store."""


class SaveRuns(Message[None]):
    """Bring the history up to date, since this kernel is about to leave."""


class StopCluster(Message[list[str]]):
    """Stop the cluster that this kernel last used. Returns the profiles of those that go on."""

    kernel_id: str


class ScaleCluster(Message[Cluster]):
    """Scale the cluster that this kernel uses, and reply once the new nodes have joined."""

    nodes: int
    force: bool


class GetJobCluster(Message[Cluster]):
    """Start or find the cluster to submit a job to."""

    profile: str | None
    interpreter: Interpreter
    kernel_id: str


class SubmitJob(Message[Job]):
    cluster_id: str
    submission: Submission


class FollowJob(Message[Job]):
    """Send the job's log as `JobOutput`, and reply when the job has ended."""

    cluster_id: str
    job_id: str


# From the service to a kernel


class ClusterProgress(Message[None]):
    """The cluster that the kernel waits for has changed."""

    cluster: Cluster


class PanelChanged(Message[None]):
    has_panel: bool
    has_closed: bool = False
    """Whether a page has just gone."""


class TokenChanged(Message[None]):
    """The file with the cluster's token has a new content."""


class JobOutput(Message[None]):
    text: str


class Detach(Message[None]):
    """Leave the cluster. The reply comes when the kernel has left, however long that takes."""

    attachment_id: str
    reason: str
    is_cluster_alive: bool = True


class Observe(Message[dict[str, Owner | None]]):
    """Tell a table what Ray lists.

    The reply has the user's task behind each id in `running` and `others` that the table knows. It
    is None if that task no longer runs.
    """

    at: float
    listed: list[Listed] = []
    gone: list[str] = []
    """The workers, actors and placement groups that no longer exist."""
    running: list[str] = []
    others: list[str] = []
    """The job's actors and placement groups. Some of them may be the broker's."""


class GetDoubts(Message[Doubts]):
    """Ask a table what to look up for it."""


class AboutRun(Record):
    cell_id: str
    run_id: int | None = None
    """If this is None, details are of the cell's latest run, and a cancel is for all its runs."""


class CancelTasks(Message[CancelResult], AboutRun):
    """Cancel one task or, if none is named, all unfinished tasks and workloads."""

    task_id: str | None
    force: bool


class PlanCancel(Message[CancelPlan], AboutRun):
    """Plan the cancel of the tasks that only their owners, which are not the kernel, can cancel."""

    task_id: str | None
    force: bool
    pressed_at: float


class Release(Message[None]):
    """Kill an actor, or remove a placement group."""

    id: str


class EndWork(Message[None]):
    """End work that this kernel need not own."""

    plan: CancelPlan


class ListTasks(Message[TaskPage], AboutRun):
    states: list[TaskState] | None
    offset: int
    limit: int


class ListStartedTasks(Message[TaskPage], AboutRun):
    """List the latest tasks that have started, and some cancelled ones that may have."""

    limit: int


class ListNumbers(Message[TaskPage], AboutRun):
    """List the tasks that have reported numbers, with their curves."""


class ListSamples(Message[list[Sample]], AboutRun):
    """List the stacks in which a run's tasks have spent their time."""


class ReadOutput(Message[TaskLog], AboutRun):
    """Read what the cell itself has printed."""


class ListVariables(Message[NotebookObjects]):
    """Find what the notebook's variables keep in the object store."""


class ListErrors(Message[list[ErrorGroup]], AboutRun):
    task_id: str | None = None
    """If this is given, the reply has that task's own error, or nothing if that was not kept."""
    simulated: bool = False


class GetCaptures(Message[dict[str, Capture]]):
    task_ids: list[str]


class GetCellSources(Message[dict[str, CellSource]]):
    files: list[str]


class ReadPrompt(Message[Prompt]):
    pause_id: str


class EnterCommand(Message[None]):
    pause_id: str
    command: str


class ListPlacementGroups(Message[list[dict[str, Any]]]):
    """Read the cluster's live placement groups from its GCS, as rows like the State API's."""


QUESTIONS: tuple[type[Message[Any]], ...] = (
    Observe,
    GetDoubts,
    PlanCancel,
    ListTasks,
    ListStartedTasks,
    ListNumbers,
    ListErrors,
    GetCaptures,
)
"""The messages that a task table answers by itself, whether a kernel or the service holds it."""
