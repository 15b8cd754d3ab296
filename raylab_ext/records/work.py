"""Work and the nodes that run it, as kernels and the head describe them to the service."""

import re
from typing import Literal

from .cache_notes import CacheNote
from .old_code import OldCode
from .spec import ACCELERATOR_PREFIX, Kind, Packages, Spec, WorkloadKind, creation_task_id
from .wire import (
    Advice,
    Counts,
    Holder,
    LineTime,
    MemoryShortage,
    Part,
    Pause,
    Progress,
    Range,
    Record,
    Workload,
)

Amounts = dict[str, float]

ACCELERATOR_LABEL = "ray.io/accelerator-type"
NODE_GROUP_LABEL = "ray.io/node-group"
GPU_MEMORY_LABEL = "raylab.io/gpu-memory"
WORKER_RESOURCE = "raylab_worker_node"
"""Each worker node that RayLab gets from Slurm, SSH or KubeRay has one of this. No head has."""
ADDABLE_PREFIX = "addable-"
"""Begins the id of a `Node` that stands for a kind of node."""
LOADED_CLASS = "_raylab_Loaded"
"""The class of the actors that run the calls of a function with `setup`."""
POSITION_LABEL = "raylab.io/node"
"""A local node's index in its cluster's plan."""

# Ray renames a placement group's resources to GPU_group_<id> and GPU_group_<bundle>_<id>.
_IN_GROUP = re.compile(r"(.+)_group_(?:(\d+)_)?([0-9a-f]{36})")


def group_resource(name: str) -> re.Match[str] | None:
    """The original name, bundle index and group id in a placement group's resource name."""
    return _IN_GROUP.fullmatch(name)


def is_shown(resource: str) -> bool:
    """False for the resources that Ray and RayLab add for their own bookkeeping."""
    return not resource.startswith(("node:", ACCELERATOR_PREFIX, WORKER_RESOURCE))


def ungrouped(required: Amounts) -> tuple[Amounts, int]:
    """Returns resources under their original names, and the index of their bundle or -1."""
    resources, bundle_index = {}, -1
    for name, amount in required.items():
        if renamed := group_resource(name):
            name, bundle_index = renamed[1], max(bundle_index, int(renamed[2] or -1))
        if name != "bundle" and is_shown(name):
            resources[name] = amount
    return resources, bundle_index


def is_call(task_id: str) -> bool:
    """Whether it is a call on an actor, or a constructor. Their ids end with the actor's."""
    return not task_id[16:].startswith("f" * 24)


def actor_created_by(task_id: str) -> str | None:
    """The id of the actor whose constructor this task is. A driver's task begins with more `f`s."""
    actor_id = task_id.removeprefix(creation_task_id(""))
    return None if actor_id == task_id or actor_id.startswith("f" * 24) else actor_id


class Node(Record):
    id: str
    host: str = ""
    total: Amounts
    free: Amounts = {}
    labels: dict[str, str] = {}
    most: int | None = None
    """For a kind of node that can be added, how many the cluster may have, if that is known."""
    is_any: bool = False
    """Whether it stands for whatever an autoscaler can add, which is not known."""


class Demand(Record):
    """What one task or actor needs."""

    resources: Amounts = {}
    selectors: list[dict[str, str]] = []
    """Label selectors, of which a node must match one."""
    placement_group: str | None = None
    bundle_index: int = -1
    kind: Kind = "plain"
    alternatives: list["Demand"] = []
    """If there are any, it needs any one of them, and the fields above don't apply."""
    ranks: int = 0
    """If not 0, it is a gang that needs this many copies of `resources`, all at once."""
    environment: Packages | None = None
    is_unknown: bool = False
    """Whether it stands for tasks with all sorts of needs."""
    setup: str = ""
    """If it runs in a loaded worker, the name of that worker's `setup` function."""

    @classmethod
    def of(cls, spec: Spec) -> "Demand":
        shared = {name: getattr(spec, name) for name in cls.model_fields}
        shared["resources"], shared["selectors"] = dict(spec.resources), map(dict, spec.selectors)
        return cls(**{**shared, "alternatives": map(cls.of, spec.alternatives)})


class GroupReport(Record):
    """A run's tasks that share a function and a demand, or its calls of one actor method."""

    name: str
    demand: Demand
    actor_id: str | None = None
    actor_class: str | None = None
    counts: Counts
    blocked: int = 0
    """Waiting tasks that have an unfinished task as an argument."""
    ancestors: list[str] = []
    """For nested tasks, the ids of the tasks and actors that they descend from."""


class Actor(Record):
    id: str
    name: str
    demand: Demand
    state: Literal["pending", "alive", "restarting", "dead"] = "pending"
    is_busy: bool = False
    """Whether Ray lists one of its calls, or its constructor, as running."""
    loaded: Literal["loading", "busy", "idle"] | None = None
    """The broker's word on a loaded worker, whose `name` is that of its `setup` function."""


class PlacementGroup(Record):
    id: str
    form: Literal["placement_group", "actor_group", "ranks"] = "placement_group"
    label: str
    """The name that it was given, the class of a group of actors, or such as `2 %%ray ranks`."""
    bundles: list[Amounts]
    strategy: str
    state: Literal["pending", "alive", "dead"] = "pending"


class PartReport(Part):
    """A part as its library knows it. The service adds the note, and where the part runs."""

    actor_ids: list[str] = []
    """The actors that do its work."""
    actors_wanted: int | None = None
    """How many actors the user asked for, at least."""
    demand: Demand | None = None
    """What one more of its tasks or actors needs, if the library may be holding that back."""
    silent_since: float | None = None
    """For a rank that others wait for: when it last made progress."""
    is_waiting_for_peer: bool = False
    """For a rank: whether it waits for another that has not come as far."""


class WorkloadReport(Workload):
    """A workload as its library knows it."""

    id: str = ""
    """The service fills this in."""
    parts: list[PartReport] = []  # type: ignore[assignment]
    is_gang: bool = False
    """Whether its parts are ranks, which need their resources all at once."""
    has_task_logs: bool = False
    """Whether its tasks run the user's code, so that their logs are offered."""
    is_application: bool = False
    """Whether its actors outlive the workload and the kernel, and may serve other workloads."""
    deployed: "ApplicationReading | None" = None
    """For a call that deploys an application: what the kernel last knew of that application. It is
    None until the library has accepted the new version."""


class ApplicationReading(Record):
    """Applications as their library described them at one moment."""

    read_at: float = 0
    """The reading includes every change that was made before this time."""
    by_name: dict[str, WorkloadReport] = {}


class RunningTask(Record):
    """A task, or a call on an actor, and where it runs."""

    id: str
    name: str
    actor_id: str | None
    node_id: str | None
    pid: int | None
    resources: Amounts
    placement_group: str | None
    bundle_index: int


class NestedReport(Record):
    """What a run's tasks have submitted and created."""

    groups: list[GroupReport] = []
    """A function has one for its waiting tasks of each demand, and one for all its others."""
    waiting_actors: list[GroupReport] = []
    actors: list[Actor] = []
    placement_groups: list[PlacementGroup] = []
    failed_actors: int = 0
    """How many actors failed in their constructors, whether the cell or a task created them."""

    @property
    def counts(self) -> Counts:
        return sum((group.counts for group in self.groups), Counts())

    @property
    def created(self) -> list[Actor | PlacementGroup]:
        return [*self.actors, *self.placement_groups]


class RunUsage(Record):
    """What a run's workers have measured, and the advice that follows."""

    time_by_line: list[LineTime] = []
    slow_setup: Advice | None = None
    memory: Advice | None = None
    shortages: dict[str, tuple[MemoryShortage, str]] = {}
    """For each function that had a task killed for memory, the facts and what to try."""


class RunReport(Record):
    """One execution of a cell, or what a library does on behalf of one."""

    id: str
    """Never repeats, even after a restart."""
    run_id: int
    """Its number within the kernel. Later runs have higher ones."""
    cell_id: str
    execution_count: int | None
    started_at: float
    ended_at: float | None
    expected_end: float | None
    groups: list[GroupReport]
    actors: list[Actor]
    placement_groups: list[PlacementGroup]
    running: list[RunningTask] = []
    nested: NestedReport = NestedReport()
    unverified: int = 0
    """How many of its tasks have ended with a result that could not be read."""
    old_code: list[OldCode] = []
    reused: int = 0
    """How many of its calls have got a saved result."""
    unlisted: dict[str, int] = {}
    """Those of them that never became tasks, and so are in no group, by name."""
    cache_notes: list[tuple[CacheNote, int]] = []
    """Each with the number of calls that it is true of."""
    parent_id: int | None = None
    """If this holds a library's own tasks and actors, the `run_id` of the cell's execution."""
    library: WorkloadKind | None = None
    workload: WorkloadReport | None = None
    progress: Progress = Progress()
    """What its tasks gave to `report`."""
    ranges: list[Range] = []
    usage: RunUsage = RunUsage()
    printed_lines: int = 0
    ranks: list[PartReport] = []
    """The ranks of its latest `distributed` call."""
    pauses: list[Pause] = []
    source: str = ""
    """The cell's code."""

    @property
    def is_unfinished(self) -> bool:
        return self.ended_at is None or any(g.counts.unfinished for g in self.nested.groups)

    @property
    def is_plain(self) -> bool:
        """Whether it has no library's or broker's work, no unfinished nested task and no start."""
        return not (
            self.library
            or self.placement_groups
            or self.nested.counts.unfinished
            or self.nested.created
            or any(actor.state != "alive" or actor.loaded for actor in self.actors)
            or any(group.demand.kind != "plain" or group.demand.setup for group in self.groups)
        )

    @property
    def label(self) -> str:
        return self.workload.name if self.workload else ""

    @property
    def is_abandoned(self) -> bool:
        """Whether its workload has stopped early, so that no library looks after what is left."""
        work = self.workload
        return bool(work and work.state in ("failed", "cancelled") and not work.is_application)

    @property
    def created(self) -> list[Actor | PlacementGroup]:
        return [*self.actors, *self.placement_groups]

    @property
    def counts(self) -> Counts:
        return sum((group.counts for group in self.groups), Counts())


class Report(Record):
    """What changed in a task table."""

    runs: list[RunReport]
    dropped: list[int]


class Owner(Record):
    """The user's task that a task, actor or placement group belongs to. It may be that task."""

    run_id: int
    task_id: str
    name: str
    is_running: bool


class Holding(Record):
    """A holder, and the node, bundle and devices on which it holds its resources."""

    holder: Holder
    node_id: str | None
    id: str = ""
    """Ray's id for the task, actor or group. The holder may be the call that this works for."""
    job_id: str = ""
    run_id: int | None = None
    node_name: str | None = None
    placement_group: str | None = None
    bundle_index: int = -1
    pid: int | None = None
    gpus: list[str] = []
    slots: dict[str, list[int]] = {}
    """Which units it holds, by resource."""
    is_frozen: bool = False
    is_new: bool = False
    """Whether only its worker has told of it, as Ray has yet to list it."""
    is_preparing: bool = False
    """Whether it is held for a task that has not started, as when a node is being drained."""
