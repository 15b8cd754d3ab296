"""The contract that every kind of cluster fulfils."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple, Self

from ..hardware.machine import Machine
from ..link.messages import ConnectionInfo, Interpreter
from ..profiles.plan import Settings
from ..profiles.policy import Policy
from ..records.errors import RayLabError
from ..records.wire import ClusterNode, Finding, Profile
from ..records.work import Node
from .dashboard import Dashboard, Row
from .usage import Usage


@dataclass(frozen=True)
class ClusterRequest:
    """What a user asked for, and the config that it is to be read with."""

    settings: Settings
    policy: Policy
    interpreter: Interpreter
    environ: Mapping[str, str] = field(default_factory=lambda: os.environ)
    """The environment variables that the profile may refer to."""


@dataclass(frozen=True)
class ClusterCallbacks:
    """How a provider reports something without waiting to be asked."""

    on_progress: Callable[[str], None] = lambda step: None
    """Names the step that the start has reached."""
    on_token_changed: Callable[[], None] = lambda: None
    """Has the attached kernels read the token file again."""
    poll_now: Callable[[], None] = lambda: None
    """Has `poll` called at once, because the provider knows that its answer has changed."""


@dataclass
class ClusterFacts:
    """What a provider knows about its cluster. It fills this in as it learns more."""

    profile: str = ""
    simulated: bool = False
    address: str | None = None
    """None if kernels can't attach, and the cluster offers only its dashboard and jobs."""
    session: str = ""
    """Ray's name for this run of the cluster. If it changes, the kernels are detached."""
    python_version: str = ""
    ray_version: str = ""
    kernel_name: str | None = None
    notes: list[str] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    addable: list[Node] = field(default_factory=list)
    """The kinds of node that may be added without the user's help."""
    spare: list[Node] = field(default_factory=list)
    """The kind of node that `scale` would add, unless the cluster is at its limit."""
    # These are the fields of `Cluster`, for a provider that can scale.
    worker_nodes: list[ClusterNode] = field(default_factory=list)
    progress: str = ""
    size: str = ""
    max_nodes: int | None = None
    autoscales: bool = False
    expires_at: float | None = None


class Health(NamedTuple):
    """The result of a poll. A problem is shown and left to the user, since it may pass."""

    problem: RayLabError | None = None
    takes_work: bool = True
    """If false, the cluster is shown as failed and nobody can join it, but polling goes on."""
    drivers_must_leave: bool = False
    """If true, the attached kernels are detached."""


class Provider(ABC):
    """One cluster of one kind, from the request for it until it is released.

    The service calls an instance's methods in this order, all on one event loop:

    1. `check`. The instance is then dropped if the request joins a cluster that already runs.
    2. `verify`, before any running cluster is replaced. Then `start`, which is cancelled if the
       user gives up.
    3. `poll` every `poll_interval` seconds, `scale`, and the methods that read the cluster.
    4. `prepare_to_stop`. The service then asks the attached kernels to leave.
    5. `end_work`, only if a kernel is too busy to leave at once.
    6. `stop`, once every kernel has left.

    Steps 4 and 6 follow every call of `start`, even one that failed. Methods report what a user can
    act on by raising `RayLabError`.

    Code outside this package never asks which subclass it has. It reads the properties below.
    """

    is_owned: ClassVar[bool]
    """RayLab starts and stops the cluster, so its jobs and detached actors end with it."""
    is_shared: ClassVar[bool]
    """Other people use it. It is polled less often, and only the user's own jobs are listed."""
    is_remote: ClassVar[bool]
    """Its nodes have their own files and Python. It can't be simulated."""
    can_scale: ClassVar[bool] = False
    """It takes a size and a time, and has `scale` and `wait_for_nodes`."""
    poll_interval: ClassVar[float]

    facts: ClusterFacts
    """Set by `check`, with at least the profile's name."""
    dashboard: Dashboard
    usage: Usage
    """Like `dashboard`, this is set by `start`."""

    def __init__(self, request: ClusterRequest) -> None:
        """Only stores the request. Creating a provider has no effect on anything."""
        self.request = request
        self.acquired = AsyncExitStack()
        """Put each thing's release here before acquiring it, since a start may be cancelled."""

    # Profiles

    @classmethod
    @abstractmethod
    def accepts(cls, config: object) -> bool:
        """Whether a profile is of this kind. `config` is None for a name that isn't configured."""

    @classmethod
    def cluster_id(cls, profile_name: str) -> str:
        """The id of a profile's cluster. Profiles with the same id can't run at the same time."""
        return profile_name

    @classmethod
    @abstractmethod
    def validate(cls, profile_name: str, policy: Policy) -> None:
        """Raise if the profile has a mistake. This must not depend on the machine or a network."""

    @classmethod
    @abstractmethod
    def describe(cls, profile_name: str, policy: Policy, machine: Machine) -> Profile:
        """The profile as the panel offers it. A mistake makes it unavailable, and doesn't raise."""

    async def diagnose(self) -> Finding | None:
        """The doctor's check of a configured profile, which may contact the cluster."""
        return None

    # Starting

    @abstractmethod
    async def check(self) -> None:
        """Raise if the request can't be met. This runs before any running cluster is replaced."""

    async def verify(self) -> None:  # noqa: B027 - optional
        """Like `check`, for what takes a scheduler's or a host's answer. It may not be called."""

    @classmethod
    async def find_left_behind(cls, request: ClusterRequest) -> Self | None:
        """A checked provider for a cluster that outlived its server. `start` takes it over."""
        return None

    @abstractmethod
    def differences(self, wanted: Self) -> list[str]:
        """A line for each way in which a checked request differs from this running cluster."""

    def keep_size_of(self, running: Self) -> None:  # noqa: B027 - optional
        """Before `verify`, for a restart that names no size: take the size that `running` has."""

    def accept_join(self, asked: Settings) -> int | None:
        """Take in a request that has no `differences`. Returns a size to `scale` to, if any."""
        return None

    def suits(self, interpreter: Interpreter) -> bool:
        """Whether a kernel that asks for no particular settings may join without a comparison."""
        return True

    def notes_for(self, interpreter: Interpreter) -> list[str]:
        """What a joining kernel has set in its environment, and the cluster doesn't follow."""
        return []

    @abstractmethod
    async def start(self, callbacks: ClusterCallbacks) -> None:
        """Start the cluster or connect to it. Return when it takes work and `facts` is complete."""

    # Running

    @abstractmethod
    async def poll(self, *, is_thorough: bool = False) -> Health:
        """Check on the cluster. Raise only if it has ended for good.

        The poll is thorough when a kernel is about to join, and may then take longer.
        """

    @abstractmethod
    def connection_info(self) -> ConnectionInfo:
        """What a kernel needs in order to attach."""

    @abstractmethod
    async def read_nodes(self) -> list[Node]:
        """The live nodes. This is called several times a second, so it must be cheap."""

    async def read_placement_groups(self) -> list[Row] | None:
        """Every live placement group, or None if only the dashboard's limited list is available."""
        return None

    async def scale(self, count: int, busy: Collection[str] | None, *, force: bool) -> None:
        """Ask for that many worker nodes. Without `force`, raise rather than remove a busy one.

        `busy` has the ids of the nodes that run work, or is None if that is not known. During
        `start`, this makes the cluster go on with fewer nodes.
        """
        raise NotImplementedError

    async def wait_for_nodes(self) -> None:
        """Return once every node that was asked for has joined, or raise if one can't."""
        raise NotImplementedError

    def resume_workers(self, pids: Sequence[int]) -> None:  # noqa: B027 - optional
        """Let the workers that `usage` reports as frozen run again, so that they can exit."""

    # Stopping

    async def prepare_to_stop(self, failure: RayLabError | None) -> None:  # noqa: B027 - optional
        """Make the cluster able to answer its leaving drivers, and save evidence of a failure."""

    async def end_work(self) -> None:  # noqa: B027 - optional
        """End all work and free the GPUs, but keep running what a driver needs to stay alive.

        Ray ends a driver's process when its cluster vanishes, so `stop` has to wait for a kernel
        that is busy. The user sees the cluster as stopped from here on, and may start another.
        """

    async def stop(self) -> None:
        """Release everything that `start` acquired, including the dashboard client."""
        await self.acquired.aclose()
