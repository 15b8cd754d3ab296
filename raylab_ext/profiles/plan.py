"""Work out the exact nodes to start from a profile and a machine."""

import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import BaseModel

from ..hardware.machine import Gpu, Machine
from ..records.errors import RayLabError
from ..records.units import GB, format_size, plural, round_size
from .config import (
    NodeConfig,
    Overrides,
    ProfileConfig,
    Shape,
    find_configured,
    model_key,
    name_key,
    nominal_memory,
    parse_config,
    parse_shape,
    spell_model,
    unknown_profile,
)

DEFAULT_SIMULATED_MODEL = "A10"
"""The GPU model to simulate if the user names none and the machine has none."""
_IN_NODES = ("num_cpus", "num_gpus", "resources", "labels")
"""The overrides that show in a plan's nodes, and are compared there."""


class Settings(BaseModel):
    """What a user asked for."""

    profile: str | dict[str, Any] | None = None
    simulate: bool = False
    size: str | None = None
    time: str | None = None
    overrides: Overrides = Overrides()
    like_ray: bool = False
    """Start the one node that a plain `ray.init` with these overrides would start."""

    @property
    def shaping(self) -> list[str]:
        """The names of the given options that only a cluster on this machine can follow."""
        return ["simulate"] * self.simulate + [*self.overrides.model_dump(exclude_none=True)]


class Device(BaseModel):
    id: str
    """What a task that holds it finds in CUDA_VISIBLE_DEVICES."""
    uuid: str | None = None
    """It is None for a simulated GPU."""
    memory: int | None = None


class NodePlan(BaseModel):
    cpus: int
    gpu_type: str | None
    devices: list[Device]
    resources: dict[str, int]
    unit_resources: dict[str, int]
    labels: dict[str, str]
    visible_devices: str | None
    """The raylet's CUDA_VISIBLE_DEVICES; None leaves it unset."""
    detect_others: bool
    """Whether Ray looks for other vendors' accelerators."""


class Plan(BaseModel):
    profile: str
    description: str
    simulated: bool
    nodes: list[NodePlan]
    overrides: Overrides
    memory: int
    """Bytes for tasks, on each node."""
    object_store_memory: int
    """Bytes for objects, on each node."""
    objects_on_disk: bool
    notes: list[str]
    address: str | None = None
    """The address at which other machines join. Without one, all stays on loopback."""
    autoscaling: dict[str, Any] | None = None
    """The config of Ray's autoscaler, if that is on."""
    visible_gpus: list[str] = []
    """The UUIDs of the GPUs that it chose from."""

    def differences(self, wanted: "Plan") -> list[str]:
        """Says how `wanted` differs from this plan, apart from the name of its profile."""
        ours, theirs = self._facts(), wanted._facts()
        uuids = [device.uuid for node in self.nodes for device in node.devices]
        # Another choice among the same cards only follows from which are free at the moment.
        if ours["nodes"] == theirs["nodes"] and {*uuids} <= {*wanted.visible_gpus}:
            theirs["attached GPUs"] = ours["attached GPUs"]
        return [
            f"{key}: running {ours[key]}; asked for {theirs[key]}"
            for key in ours
            if ours[key] != theirs[key]
        ]

    def _facts(self) -> dict[str, object]:
        """What must be equal for two plans to count as the same, as users are shown it."""
        devices = [device for node in self.nodes for device in node.devices]
        sizes = sorted({round_size(device.memory) for device in devices if device.memory})
        return {
            "simulated": "yes" if self.simulated else "no",
            "nodes": " + ".join(map(_describe_node, self.nodes)),
            "GPU memory": ", ".join(map(format_size, sizes)) or "none",
            "attached GPUs": ", ".join(device.id for device in devices if device.uuid) or "none",
            **{
                key: value or "the default" for key, value in self.overrides if key not in _IN_NODES
            },
        }


def _describe_node(node: NodePlan) -> str:
    custom = {**node.resources, **node.unit_resources, **node.labels}
    gpus = [f"{len(node.devices)}x{node.gpu_type}"] if node.devices else []
    parts = [
        plural(node.cpus, "CPU"),
        *gpus,
        *(f"{name}={custom[name]}" for name in sorted(custom)),
    ]
    return f"[{', '.join(parts)}]"


def make_plan(settings: Settings, machine: Machine, configured: Mapping[str, object]) -> Plan:
    """Raises `RayLabError` for a profile that is unknown or that this machine can't supply."""
    name, config = _resolve_profile(settings, machine, configured)
    overrides = settings.overrides
    wanted = [node for node in config.nodes for _ in range(node.count)]
    if overrides.num_gpus is not None:
        wanted = [node.model_copy(update={"gpus": overrides.num_gpus}) for node in wanted]
    simulated = settings.simulate or config.simulate
    like_ray = settings.like_ray and not simulated
    if like_ray:
        wanted, cards = wanted[:1], [_gpus_like_ray(overrides.num_gpus, machine)]
        simulated = bool(cards[0][1]) and not machine.gpus
    elif simulated:
        cards = [_simulate(node, machine) for node in wanted]
    else:
        cards = _assign_gpus(name, wanted, machine, settings)

    # Without an NVIDIA GPU, `auto` leaves Ray to look for other accelerators.
    # It would also count the lost cards, so it is not left to look if there are any.
    has_cards = simulated or machine.gpus or machine.lost
    detect = name == "auto" and not has_cards and overrides.num_gpus is None
    nodes = []
    for position, (node, (gpu_type, devices)) in enumerate(zip(wanted, cards, strict=True)):
        share = (machine.cpus.amount + len(wanted) - 1 - position) // len(wanted)
        cpus = node.cpus if overrides.num_cpus is None else overrides.num_cpus
        if like_ray and cpus is None:
            cpus = share
        nodes.append(
            NodePlan(
                cpus=max(share, len(devices), 1) if cpus is None else cpus,
                gpu_type=(gpu_type or None) if devices else None,
                devices=devices,
                resources={**node.resources, **(overrides.resources or {})},
                unit_resources=node.unit_resources,
                labels={**node.labels, **(overrides.labels or {})},
                visible_devices=_visible_devices(devices, machine, detect),
                detect_others=detect,
            )
        )
    memory, store, on_disk = _divide_memory(machine, overrides, len(nodes))
    notes = [
        f"{text} is limited to {amount} by {limit.source}."
        for text, amount, limit in (
            ("This machine", plural(machine.cpus.amount, "CPU"), machine.cpus),
            ("Memory", format_size(machine.memory.amount), machine.memory),
        )
        if limit.source
    ]
    if machine.lost and not simulated:
        notes.append(machine.describe_gpus())
    return Plan(
        profile=name,
        description=config.description,
        simulated=simulated,
        nodes=nodes,
        overrides=overrides,
        memory=memory,
        object_store_memory=store,
        objects_on_disk=on_disk,
        notes=notes + _notes_on_overrides(overrides),
        visible_gpus=[gpu.uuid for gpu in machine.gpus],
    )


def _notes_on_overrides(overrides: Overrides) -> list[str]:
    notes = []
    if overrides.temp_dir:
        notes.append(
            f"Ray's files are in a private directory within {overrides.temp_dir}, which is removed "
            "when the cluster stops."
        )
    if overrides.proxy_server_url:
        notes.append(
            f"The dashboard passes its requests, with this cluster's token, to "
            f"{overrides.proxy_server_url}. RayLab's task details, logs and jobs come from there."
        )
    return notes


def _resolve_profile(
    settings: Settings, machine: Machine, configured: Mapping[str, object]
) -> tuple[str, ProfileConfig]:
    profile = "auto" if settings.profile is None else settings.profile
    if isinstance(profile, dict):
        return "custom", parse_config("custom", profile)
    if name := find_configured(profile, configured):
        return name, parse_config(name, configured[name])
    if name_key(profile) == "cpu":
        return "cpu", ProfileConfig(description="No accelerator", nodes=[NodeConfig()])
    attached = machine.gpus_by_model()
    if name_key(profile) == "auto":
        if settings.simulate and not attached and settings.overrides.num_gpus is None:
            profile = f"1x{DEFAULT_SIMULATED_MODEL}"
        else:
            # A raylet treats all its GPUs as interchangeable, so each model gets its own node.
            nodes = [NodeConfig(gpus=len(gpus), gpu_type=model) for model, gpus in attached.items()]
            if settings.overrides.num_gpus is not None:
                nodes = nodes[:1]
            description = "Every attached accelerator"
            return "auto", ProfileConfig(description=description, nodes=nodes or [NodeConfig()])
    shape = parse_shape(profile)
    if not shape:
        raise unknown_profile(profile, configured)
    model = next((m for m in attached if model_key(m) == model_key(shape.model)), shape.model)
    node = NodeConfig(count=shape.nodes, gpus=shape.gpus, gpu_type=model)
    name = Shape(shape.nodes, shape.gpus, model).name
    if shape.nodes > 1 and not settings.simulate:
        raise _unavailable(
            name, "has several nodes, which only simulation gives", settings, machine
        )
    return name, ProfileConfig(nodes=[node])


def _simulate(node: NodeConfig, machine: Machine) -> tuple[str, list[Device]]:
    model = spell_model(node.gpu_type or DEFAULT_SIMULATED_MODEL)
    # The ids start past the installed cards, so that a simulated GPU never names a real one.
    first = max([-1, *machine.lost, *(gpu.index for gpu in machine.installed)]) + 1
    memory = node.gpu_memory or nominal_memory(model)
    return model, [Device(id=str(first + n), memory=memory) for n in range(node.gpus)]


def _gpus_like_ray(count: int | None, machine: Machine) -> tuple[str, list[Device]]:
    """Ray takes the first GPUs whatever their models, and makes up any that the machine lacks."""
    gpus = machine.gpus[:count]
    missing = (count or 0) - len(gpus)
    if missing > 0 and machine.visible_devices is not None:
        message = f"num_gpus={count} is more than CUDA_VISIBLE_DEVICES leaves."
        raise RayLabError("profile_unavailable", f"{message} {machine.describe_gpus()}")
    devices = [_device(gpu, machine) for gpu in gpus]
    devices += [Device(id=str(number)) for number in range(len(gpus), len(gpus) + missing)]
    return gpus[0].model if gpus else "", devices


def _device(gpu: Gpu, machine: Machine, memory: int | None = None) -> Device:
    # Users' code often parses GPU ids as integers, so UUIDs are used only where an index could name
    # the wrong device: with mixed models, with MIG slices, or once a card is lost.
    is_mixed = len({installed.model for installed in machine.installed}) > 1
    has_slices = any(installed.is_slice for installed in machine.installed)
    name = gpu.uuid if is_mixed or has_slices or machine.lost else str(gpu.index)
    # A card that shares the machine's memory reports none, and the profile may say.
    return Device(id=name, uuid=gpu.uuid, memory=gpu.memory or memory)


def _assign_gpus(
    name: str, wanted: Sequence[NodeConfig], machine: Machine, settings: Settings
) -> list[tuple[str, list[Device]]]:
    """Give each node attached GPUs of one model. Nodes that name a model choose first."""
    free = machine.gpus_by_model()
    assigned: dict[int, tuple[str, list[Device]]] = {}
    for position, node in sorted(enumerate(wanted), key=lambda pair: pair[1].gpu_type is None):
        model, taken = _take_gpus(node, free, machine.in_use)
        if len(taken) < node.gpus:
            total = sum(other.gpus for other in wanted if other.gpu_type == node.gpu_type)
            raise _unavailable(name, _missing_gpus(name, node, total), settings, machine)
        assigned[position] = model, [_device(gpu, machine, node.gpu_memory) for gpu in taken]
    return [assigned[position] for position in range(len(wanted))]


def _take_gpus(
    node: NodeConfig, free: dict[str, list[Gpu]], in_use: Mapping[str, int]
) -> tuple[str, list[Gpu]]:
    """Of the cards that fit, those that other processes use least are taken."""
    # The driver reports less memory than is advertised, such as 22.5 GB for an A10 with 24 GB.
    least = 0.9 * (node.gpu_memory or 0)
    for model, gpus in free.items():
        if node.gpu_type is None or model_key(node.gpu_type) == model_key(model):
            fitting = [gpu for gpu in gpus if (gpu.memory or least) >= least]
            emptiest = sorted(fitting, key=lambda gpu: in_use.get(gpu.uuid, 0))[: node.gpus]
            taken = [gpu for gpu in fitting if gpu in emptiest]
            if len(taken) == node.gpus:
                free[model] = [gpu for gpu in gpus if gpu not in taken]
                return model, taken
    return "", []


def _missing_gpus(name: str, node: NodeConfig, count: int) -> str:
    # A name such as 1xA10 already says what the profile needs, so that is not repeated.
    if node.gpu_type and not node.gpu_memory and name == Shape(1, count, node.gpu_type).name:
        return "is not available"
    need = f"{count}x{node.gpu_type}" if node.gpu_type else plural(count, "GPU")
    if node.gpu_memory:
        return f"needs {need} with {format_size(node.gpu_memory)}"
    return f"needs {need}"


def _unavailable(name: str, problem: str, settings: Settings, machine: Machine) -> RayLabError:
    if isinstance(settings.profile, dict) or settings.overrides != Overrides():
        way = "pass simulate=True"
    else:
        way = f"run %ray_init {shlex.quote(name)} --simulate"
    return RayLabError(
        "profile_unavailable",
        f"The profile {name} {problem}. {machine.describe_gpus()}",
        f"To schedule on logical GPUs, {way}.",
    )


def _visible_devices(devices: Sequence[Device], machine: Machine, detect: bool) -> str | None:
    if detect and not machine.installed:
        return machine.visible_devices
    ids = [device.id for device in devices]
    # With the variable unset, as plain Ray leaves it, `ray.get_gpu_ids()` gives integers.
    as_if_unset = [str(n) for n in range(len(machine.installed) or len(ids))]
    return None if ids and ids == as_if_unset and machine.visible_devices is None else ",".join(ids)


def _divide_memory(machine: Machine, overrides: Overrides, nodes: int) -> tuple[int, int, bool]:
    """Returns each node's memory for tasks and for objects, and whether objects go on disk.

    The proportions are Ray's own, applied to the machine's real limit and shared among the nodes.
    """
    total, shared = machine.memory.amount, machine.shared_memory
    ceiling = 2 * GB if shared is None else min(200 * GB, max(10 * GB, int(shared * 0.95)))
    store = overrides.object_store_memory or max(80 * 2**20, min(total * 3 // 10, ceiling) // nodes)
    if store * nodes >= total:
        raise RayLabError(
            "profile_unavailable",
            f"An object store of {format_size(store * nodes)} doesn't fit in this machine's "
            f"{format_size(total)} of memory.",
            "Lower object_store_memory, or use fewer nodes.",
        )
    memory = overrides.memory or total // nodes - store
    is_too_large = shared is not None and shared < store * nodes
    return memory, store, is_too_large and not overrides.plasma_directory
