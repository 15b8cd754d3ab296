"""Clusters, with their profiles, nodes, GPUs and jobs."""

from typing import Literal

from pydantic import Field

from .base import Problem, Record, Request
from .cells import Cell, CellRef, Holder, Workload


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
    applications: list[Workload] = []
    """Its Ray Serve applications, whoever deployed them."""
    programs: list[Cell] = []
    """The work of its jobs, and of scripts that don't use RayLab. `path` names each."""
    detached: list[Holder] = []
    """Detached actors and placement groups that no cell or program lists."""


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
    memory_used: int | None = None
    """The bytes of RAM that all processes on its machine, or in its container, really use."""
    spilled: int = 0
    """The bytes of objects that Ray has moved to disk."""
    spilled_is_total: bool = False
    """Whether those include objects that have since been deleted."""
    gpus: list[GpuUsage]
    units: list[UnitUsage]
    """Those that are held."""


class NotebookProgress(Record):
    """How far a job that runs a notebook has come."""

    copy_path: str
    """The executed copy: its path on the server, or an absolute one if it lies outside."""
    cell: int = 0
    """Which code cell is running, from 1. After the job's end, the last that ran."""
    cells: int = 0
    source: str = ""
    """That cell's first line."""
    error: str | None = None
    """Why the copy can't be saved."""


class NotebookRequest(Request):
    """The body of `POST notebooks`."""

    path: str = Field(max_length=4096)
    kernel_name: str | None = Field(None, max_length=200)
    """The kernel spec whose Python runs it on the local cluster."""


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
    notebook: NotebookProgress | None = None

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
