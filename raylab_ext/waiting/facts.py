"""Why work waits or can never start, as facts that `wording` turns into sentences.

Two equal facts are shown as one line. A fact therefore holds only what users are told: a field such
as an actor's id would give each actor of a pool a line of its own.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from ..records.units import round_amount
from ..records.wire import Holder, HolderForm, Reason
from ..records.work import Kind


@dataclass(frozen=True)
class Amount:
    """An amount of one of Ray's resources."""

    resource: str
    value: float

    @classmethod
    def rounded(cls, resource: str, value: float) -> "Amount":
        """Rounds to the precision that is shown, so that near-equal requests share one line."""
        return cls(resource, round_amount(resource, value))


@dataclass(frozen=True)
class Subject:
    """A function, actor, job or placement group, as users know it."""

    form: HolderForm
    label: str
    noun: str = field(default="", compare=False)
    """For a workload, what its library calls one."""

    @classmethod
    def of(cls, holder: Holder) -> "Subject":
        return cls(holder.form, holder.label, holder.name.removesuffix(holder.label).strip())


# Why a request can never be placed


@dataclass(frozen=True)
class Choices:
    """What the cluster has in place of a name that it doesn't have."""

    guess: str | None = None
    """The name that was probably meant."""
    known: tuple[str, ...] = ()
    """All the names that the cluster has. It is empty if there is a guess."""


@dataclass(frozen=True)
class MissingNode:
    node_id: str


@dataclass(frozen=True)
class MissingLabel:
    key: str
    value: str
    choices: Choices


@dataclass(frozen=True)
class LabelsOnDifferentNodes:
    labels: tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class MissingGpuType:
    gpu_type: str
    is_narrowed: bool
    """Whether the request's label selector ruled out some of the nodes."""
    choices: Choices


@dataclass(frozen=True)
class MissingResource:
    need: Amount
    is_narrowed: bool
    choices: Choices = Choices()


@dataclass(frozen=True)
class MistakenResource:
    """A custom resource such as `num_gpus` or `H100`, which stands for CPUs or GPUs."""

    need: Amount
    meant: Literal["CPU", "GPU"] | None
    """The resource to ask for instead. It is None if the request has its GPUs already."""
    gpu_type: str | None = None
    """The type of GPU that the name stands for, if the cluster has that type."""
    other_types: tuple[str, ...] = ()
    """The cluster's types of GPU, if the name stands for another."""


@dataclass(frozen=True)
class NodesTooSmall:
    need: Amount
    largest: float
    is_narrowed: bool
    can_span_nodes: bool
    """Whether the need is for CPUs or GPUs, and the nodes have enough of them together."""


@dataclass(frozen=True)
class ResourcesOnDifferentNodes:
    needs: tuple[Amount, ...]


@dataclass(frozen=True)
class TooManyRanks:
    ranks: int
    needs: tuple[Amount, ...]
    """What each rank needs."""
    room: int


@dataclass(frozen=True)
class TooManyBundles:
    need: Amount
    """What the bundles need together of a resource that the cluster has too little of."""
    in_cluster: float


@dataclass(frozen=True)
class CannotPack:
    """No node fits all the bundles of a STRICT_PACK group, which together have these needs."""

    needs: tuple[Amount, ...]


@dataclass(frozen=True)
class CannotSpread:
    """There is no separate node for each bundle of a STRICT_SPREAD group."""

    bundles: int
    nodes: int


@dataclass(frozen=True)
class CannotDivide:
    """Each bundle fits a node and their sum fits the cluster, but no assignment fits them all."""


NodeObstacle = (
    MissingNode
    | MissingLabel
    | LabelsOnDifferentNodes
    | MissingGpuType
    | MissingResource
    | MistakenResource
    | NodesTooSmall
    | ResourcesOnDifferentNodes
)
"""Why no single node can run something."""
GroupObstacle = TooManyRanks | TooManyBundles | CannotPack | CannotSpread | CannotDivide
"""Why the cluster can't run all ranks or bundles at once, although it could run each of them."""
RequestPart = Literal["task_or_actor", "rank", "gang", "bundle", "placement_group"]
Notation = Literal["keywords", "options", "bundle"]
"""How users ask for a GPU: as `num_gpus=1`, as `"num_gpus": 1`, or as `"GPU": 1`."""


@dataclass(frozen=True)
class Requester:
    """What asks for a library's resources, in the words of that library's users."""

    alone: str
    """The subject of a sentence about one request, such as `each worker`."""
    together: str
    """The subject and verb for the requests that are placed at once, such as `its workers need`."""
    notation: Notation


@dataclass(frozen=True)
class Impossible:
    """A request that the cluster could not place even if it were idle."""

    part: RequestPart | Requester
    """The part of the request that the obstacle applies to."""
    obstacle: NodeObstacle | GroupObstacle


# Why work waits


@dataclass(frozen=True)
class Origin:
    """Where a holder was submitted, relative to the cell that waits for it."""

    kind: Literal["this_cell", "this_program", "other_cell", "notebook", "other_job", "unknown"]
    """It is `notebook` if the holder's cell is unknown or has no execution count."""
    execution_count: int | None = None
    path: str | None = None
    """The notebook's path. It is None for another cell of the waiting cell's own notebook."""


@dataclass(frozen=True)
class HolderGroup:
    """Holders that users can't tell apart, such as the idle actors of one class and cell."""

    subject: Subject
    is_idle: bool
    origin: Origin
    count: int = 1


@dataclass(frozen=True)
class Release:
    """The way out is to release holders."""

    which: Literal["any", "all", "some", "unknown"]
    """It is `unknown` if other work must end too, or if there are too many holders to tell."""
    count: int
    gpu_actor_holds_cpu: bool
    """Whether the work lacks a CPU, and an actor that has a GPU holds one."""
    names: tuple[str, ...] = ()
    """If only some will do, their names."""
    is_on_one_gpu: bool = False


@dataclass(frozen=True)
class DeleteApplication:
    name: str


@dataclass(frozen=True)
class Deadlock:
    """All of the resource is held by tasks or actors that the waiting work descends from."""

    resource: str
    holder: str


@dataclass(frozen=True)
class EndDetached:
    """The way out is to run the command that ends a detached holder."""

    is_only_holder: bool
    command: str


@dataclass(frozen=True)
class WaitOrCancel:
    """The way out is to wait for the work of another cell or job, or to cancel it."""

    are_tasks: bool
    """Whether tasks hold it all. Ray hands on what each one frees, even if more are queued."""


WayOut = Release | DeleteApplication | Deadlock | EndDetached | WaitOrCancel


@dataclass(frozen=True)
class Busy:
    """The resources exist, but other work holds them."""

    kind: Kind
    lacks: tuple[Amount, ...]
    """The scarcest resource of each alternative. It is empty if a whole node is needed."""
    held_by: tuple[HolderGroup, ...]
    """The first few groups of holders. It is empty if they are starting, or not listed yet."""
    more_holders: int
    way_out: WayOut | None
    may_scale: bool = False
    """Whether an autoscaler could also add a node that fits."""


@dataclass(frozen=True)
class ActorStarting:
    """An actor has its resources, and its process or its constructor is starting."""

    actor_class: str


@dataclass(frozen=True)
class CallQueued:
    """A call waits for its actor, or for its group of actors."""

    actor_class: str
    actor_state: Literal["starting", "restarting", "alive", "busy", "group"]


@dataclass(frozen=True)
class NewEnvironment:
    """A worker is starting in a `runtime_env` whose packages Ray may have to install first."""

    tool: str
    packages: tuple[str, ...]


@dataclass(frozen=True)
class WorkersFail:
    """Work has its resources, but the workers that Ray starts for it die or can't connect."""

    kind: Literal["memory", "open_files", "error"]
    detail: str
    """The node's use of memory, or the error."""


@dataclass(frozen=True)
class SlowStart:
    """A worker is long overdue, and nothing shows that workers fail."""

    last_logged: str = ""


Step = Literal[
    "arguments", "new_worker", "group_reservation", "new_node", "any_node", "more_nodes", "unknown"
]
"""A cause that needs no further facts to explain it."""
WaitCause = (
    Impossible | Busy | ActorStarting | NewEnvironment | SlowStart | WorkersFail | CallQueued | Step
)

_STEP_REASONS: dict[Step, Reason] = {
    "arguments": "dependency",
    "new_worker": "starting",
    "group_reservation": "starting",
    "new_node": "scaling",
    "any_node": "scaling",
    "more_nodes": "infeasible",
    "unknown": "unknown",
}


@dataclass(frozen=True)
class Wait:
    """Work that waits. The waits of a cell that have equal causes are merged."""

    cause: WaitCause
    count: int = 0
    """How many tasks and calls wait. It is 0 for an actor, a placement group or nested work."""
    holders: Sequence[Holder] = ()
    subject: Subject = Subject("task", "")
    is_nested: bool = False
    can_add_node: bool = False

    @property
    def is_deadlock(self) -> bool:
        return isinstance(self.cause, Busy) and isinstance(self.cause.way_out, Deadlock)

    @property
    def reason(self) -> Reason:
        match self.cause:
            case Impossible():
                return "infeasible"
            case Busy(may_scale=may_scale):
                return "scaling" if may_scale else "busy"
            case ActorStarting() | NewEnvironment() | SlowStart():
                return "starting"
            case WorkersFail():
                return "no_worker"
            case CallQueued():
                return "actor"
            case step:
                return _STEP_REASONS[step]


# What holds a library's work back


@dataclass(frozen=True)
class ShortPool:
    """Fewer actors or replicas run than were asked for."""

    running: int
    wanted: int
    limit: Amount | None
    """The cluster's total of a resource, if that is too little for them all."""


@dataclass(frozen=True)
class SilentRank:
    rank: int
    seconds: float
    waiting: tuple[int, ...]
    """The ranks that wait for it."""
