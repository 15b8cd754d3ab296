"""Why work waits or can never start, as facts that `wording` turns into sentences.

Two equal facts are shown as one line. A fact therefore holds only what users are told: a field such
as an actor's id would give each actor of a pool a line of its own.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from ..records.spec import Kind
from ..records.units import round_amount
from ..records.wire import Holder, HolderForm, Reason


class Amount(NamedTuple):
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
class Requester:
    """What asks for resources, in the words of those who use it."""

    alone: str
    """The subject of a sentence about one request, such as `each worker`."""
    notation: Literal["keywords", "options", "bundle"] = "keywords"
    """How it asks for a GPU: as `num_gpus=1`, as `"num_gpus": 1`, or as `"GPU": 1`."""
    together: str = ""
    """The subject and verb for requests that are placed at once, such as `its workers need`."""


TASK, RANK = Requester(""), Requester("each rank")
BUNDLE = Requester("a bundle", "bundle", "its bundles need")

Obstacle = Literal[
    # No single node can run it.
    "missing_node",
    "missing_label",
    "labels_on_different_nodes",
    "missing_gpu_type",
    "missing_resource",
    "mistaken_resource",
    "nodes_too_small",
    "must_span_nodes",
    "resources_on_different_nodes",
    # The cluster could run each of its ranks or bundles, but not all of them at once.
    "too_many_ranks",
    "too_many_bundles",
    "cannot_pack",
    "cannot_spread",
    "cannot_divide",
]


@dataclass(frozen=True)
class Impossible:
    """A request that the cluster could not place even if it were idle."""

    obstacle: Obstacle
    needs: tuple[Amount, ...] = ()
    """The part of the request that the obstacle applies to."""
    available: float = 0
    """What the largest node or the cluster has of that, or how many ranks or bundles would fit."""
    count: int = 0
    """How many ranks or bundles are asked for."""
    name: str = ""
    """The node or the labels that are asked for."""
    known: tuple[str, ...] = ()
    """The names that the cluster has in place of one that it lacks."""
    guess: str | None = None
    """The one among those that was probably meant."""
    meant: tuple[Amount, ...] = ()
    """What a custom resource such as `num_gpus` or `H100` stands for."""
    is_narrowed: bool = False
    """Whether the request's label selector ruled out some of the nodes."""
    requester: Requester = TASK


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


Remedy = Literal[
    "release_any",
    "release_all",
    "release_named",
    "release_on_one_gpu",
    "release_on_one_node",
    "release_unknown",
    "delete_application",
    "end_deadlock",
    "end_detached",
    "take_turn",
    "wait_or_cancel",
]


@dataclass(frozen=True)
class WayOut:
    """What the user can do about the holders."""

    remedy: Remedy
    names: tuple[str, ...] = ()
    """The holders that it applies to, or the command that ends one."""
    count: int = 0
    """How many holders it applies to."""
    gpu_actor_holds_cpu: bool = False
    """Whether the work lacks a CPU, and an actor that has a GPU holds one."""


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


_REASONS: dict[str, Reason] = {
    "arguments": "dependency",
    "new_worker": "starting",
    "new_environment": "starting",
    "slow_worker": "starting",
    "actor_starting": "starting",
    "group_reservation": "starting",
    "loading": "loading",
    "killed_for_memory": "no_worker",
    "too_many_files": "no_worker",
    "workers_die": "no_worker",
    "call_before_start": "actor",
    "call_before_restart": "actor",
    "call_queued": "actor",
    "call_behind_others": "actor",
    "call_on_group": "actor",
    "new_node": "scaling",
    "any_node": "scaling",
    "more_nodes": "infeasible",
    "unknown": "unknown",
}


@dataclass(frozen=True)
class Step:
    """What must happen before work can start, if it is not that other work frees resources."""

    kind: str
    """A key of `_REASONS`."""
    detail: str = ""
    """An actor's class, the tool that installs an environment, or what a node has logged."""
    packages: tuple[str, ...] = ()

    @property
    def reason(self) -> Reason:
        return _REASONS[self.kind]


WaitCause = Impossible | Busy | Step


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
        way_out = self.cause.way_out if isinstance(self.cause, Busy) else None
        return way_out is not None and way_out.remedy == "end_deadlock"

    @property
    def reason(self) -> Reason:
        if isinstance(self.cause, Busy):
            return "scaling" if self.cause.may_scale else "busy"
        return "infeasible" if isinstance(self.cause, Impossible) else self.cause.reason
