"""Profiles: the names and the configuration that describe a cluster."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
)

from ..records.errors import RayLabError, closest, explain
from ..records.units import GB, to_bytes

MAX_NODES = 16
MAX_GPUS_PER_NODE = 64
RESERVED_NAMES = ("auto", "cpu", "local")

# Nominal memory in GB, for simulated cards whose profile gives none.
KNOWN_MODELS = {
    "A10": 24, "A10G": 24, "A100": 80, "A40": 48, "B200": 180, "H100": 80, "H200": 141,
    "L4": 24, "L40S": 48, "T4": 16, "V100": 16,
}  # fmt: skip

_MODEL = r"[A-Za-z0-9](?:[A-Za-z0-9._-]{0,61}[A-Za-z0-9])?"
_SHAPE = re.compile(rf"(?:(\d{{1,6}})x)?(\d{{1,6}})x({_MODEL})", re.ASCII | re.IGNORECASE)
_BUILT_IN_RESOURCES = ("CPU", "GPU", "memory", "object_store_memory")


def _check_custom_resource(name: str) -> str:
    if name in _BUILT_IN_RESOURCES:
        raise ValueError(f"{name} is not a custom resource; it has its own setting")
    return name


Size = Annotated[int, BeforeValidator(to_bytes)]
CpuCount = Annotated[int, Field(ge=0, le=4096)]
GpuCount = Annotated[int, Field(ge=0, le=MAX_GPUS_PER_NODE)]
Port = Annotated[int, Field(ge=1, le=65535)]
ResourceName = Annotated[str, Field(min_length=1), AfterValidator(_check_custom_resource)]
Resources = dict[ResourceName, Annotated[int, Field(ge=0, le=10**12)]]


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid")


Config = TypeVar("Config", bound=Strict)


class NodeConfig(Strict):
    count: int = Field(1, ge=1, le=MAX_NODES)
    cpus: CpuCount | None = None
    gpus: GpuCount = 0
    gpu_type: str | None = Field(None, pattern=f"^{_MODEL}$")
    gpu_memory: Size | None = None
    resources: Resources = {}
    unit_resources: dict[
        Annotated[ResourceName, Field(pattern=r"^[A-Za-z0-9](?:[\w.-]{0,40}[A-Za-z0-9])?$")],
        Annotated[int, Field(ge=1, le=1024)],
    ] = {}
    labels: dict[str, str] = {}


class ProfileConfig(Strict):
    description: str = ""
    simulate: bool = False
    nodes: list[NodeConfig] = Field(min_length=1)


class Overrides(Strict):
    """The options of `ray.init` that shape a cluster. The amounts apply to each node."""

    num_cpus: CpuCount | None = None
    num_gpus: GpuCount | None = None
    resources: Resources | None = None
    labels: dict[str, str] | None = None
    memory: Size | None = None
    object_store_memory: Annotated[Size, Field(ge=75 * 2**20)] | None = None
    object_spilling_directory: str | None = None
    system_config: dict[str, Any] | None = None
    temp_dir: str | None = None
    plasma_directory: str | None = None
    node_name: str | None = None
    dashboard_port: Port | None = None
    metrics_export_port: Port | None = None
    enable_object_reconstruction: bool | None = None
    tracing_startup_hook: str | None = None
    enable_resource_isolation: bool | None = None
    cgroup_path: str | None = None
    system_reserved_cpu: float | None = None
    system_reserved_memory: Size | None = None
    proxy_server_url: str | None = None


@dataclass(frozen=True)
class Shape:
    """The parts of a profile name such as `8xH100` or `2x8xH100`."""

    nodes: int
    gpus: int
    model: str

    @property
    def name(self) -> str:
        per_node = f"{self.gpus}x{self.model}"
        return f"{self.nodes}x{per_node}" if self.nodes > 1 else per_node


def _normalize(name: str) -> str:
    return "".join(name.split()).replace("×", "x")


def name_key(name: str) -> str:
    """Returns a key that is equal for all spellings of a name."""
    return _normalize(name).lower()


def model_key(model: str) -> str:
    return name_key(model).replace("-", "")


def parse_shape(name: str) -> Shape | None:
    match = _SHAPE.fullmatch(_normalize(name))
    if not match:
        return None
    shape = Shape(int(match[1] or 1), int(match[2]), spell_model(match[3]))
    if not (1 <= shape.nodes <= MAX_NODES and 1 <= shape.gpus <= MAX_GPUS_PER_NODE):
        raise RayLabError(
            "bad_profile",
            f"The profile {shape.name} is out of range.",
            f"A profile has 1 to {MAX_NODES} nodes of 1 to {MAX_GPUS_PER_NODE} GPUs. "
            "For no GPU, use the profile cpu.",
        )
    return shape


def spell_model(model: str) -> str:
    """Spells a model as Ray does, such as `A10`, `A100-1g.5gb` or `GeForce-RTX-4090`."""
    card, size = re.fullmatch(r"(.*?)(-\d+G\.\d+GB)?", model.upper()).groups("")  # type: ignore[union-attr]
    return card.replace("GEFORCE", "GeForce") + size.lower()


def nominal_memory(model: str) -> int | None:
    if mig := re.search(r"\.(\d+)gb$", model):
        return int(mig[1]) * GB
    return KNOWN_MODELS[model] * GB if model in KNOWN_MODELS else None


def parse_record(kind: type[Config], name: str, raw: object, hint: str) -> Config:
    try:
        return kind.model_validate(raw)
    except ValidationError as error:
        message = f"The profile {name!r} has a mistake: {explain(error)}."
        raise RayLabError("bad_profile", message, hint) from None


def parse_profile(
    kind: type[Config], title: str, profile: object, configured: Mapping[str, object]
) -> tuple[str, Config]:
    """The name and the settings of a profile that is given by its name or as a dict."""
    name = find_configured(profile, configured) if isinstance(profile, str) else None
    raw, hint = (
        configured[name] if name else profile,
        f"{title} takes {', '.join(kind.model_fields)}.",
    )
    return name or "custom", parse_record(kind, name or "custom", raw, hint)


def parse_config(name: str, raw: object) -> ProfileConfig:
    hint = (
        f"A profile takes {', '.join(ProfileConfig.model_fields)}, an existing cluster's "
        f"address, or a kind (slurm, ssh or kuberay); "
        f"a node takes {', '.join(NodeConfig.model_fields)}."
    )
    config = parse_record(ProfileConfig, name, raw, hint)
    if sum(node.count for node in config.nodes) > MAX_NODES:
        raise RayLabError(
            "bad_profile", f"The profile {name!r} has too many nodes.", f"Use at most {MAX_NODES}."
        )
    return config


def find_configured(name: str, configured: Mapping[str, object]) -> str | None:
    if name_key(name) in RESERVED_NAMES:
        return None
    return next((key for key in configured if name_key(key) == name_key(name)), None)


def unknown_profile(name: str, configured: Mapping[str, object]) -> RayLabError:
    names = ["auto", "cpu", *(key for key in configured if name_key(key) not in RESERVED_NAMES)]
    guess = f"1x{name.upper()}" if name.upper() in KNOWN_MODELS else closest(name, names)
    return RayLabError(
        "unknown_profile",
        f"There is no profile named {name[:80]!r}.",
        (f"Did you mean {guess}? " if guess else "")
        + f"Use {', '.join(names)}, or a count and a model such as 1xA10 or 2x8xH100.",
    )
