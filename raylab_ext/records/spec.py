"""What a submission asks for. Workers use this too, so it needs only the standard library."""

from typing import Literal, NamedTuple

Kind = Literal["plain", "any_of", "whole_node", "gang"]
WorkloadKind = Literal["data", "train", "tune", "serve"]

ACCELERATOR_PREFIX = "accelerator_type:"
NODE_ID_LABEL = "ray.io/node-id"


def is_own(name: str) -> bool:
    """Whether a function, class or method is internal to RayLab."""
    return name.startswith("_raylab")


def creation_task_id(actor_id: str) -> str:
    return "f" * 16 + actor_id


class Packages(NamedTuple):
    """What a `runtime_env` has Ray install."""

    tool: str
    packages: tuple[str, ...]


class Spec(NamedTuple):
    """This is a tuple, since one is made and hashed for every task."""

    name: str
    function: str
    """The name that it has when `name` isn't given as an option."""
    resources: tuple[tuple[str, float], ...] = ()
    selectors: tuple[tuple[tuple[str, str], ...], ...] = ()
    placement_group: str | None = None
    bundle_index: int = -1
    actor_id: str | None = None
    kind: Kind = "plain"
    alternatives: tuple["Spec", ...] = ()
    ranks: int = 0
    library: WorkloadKind | None = None
    """The library of Ray that defines the function or class."""
    environment: Packages | None = None
    is_unknown: bool = False
    is_hidden: bool = False
    """Whether it is machinery, which belongs to a cell but is not counted or listed."""
    setup: str = ""
