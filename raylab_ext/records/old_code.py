"""Facts about code and environment that have changed, but that some work does not see."""

from typing import Literal, NamedTuple


class Changes(NamedTuple):
    files: tuple[str, ...] = ()
    packages: tuple[str, ...] = ()
    variables: tuple[str, ...] = ()
    """Their names. Their values may be secrets."""
    directory: bool = False
    path: bool = False
    """Whether `sys.path` has changed."""


class OldCode(NamedTuple):
    cause: Literal["actor", "actor_group", "ranks", "definition", "upload", "cluster"]
    """What keeps the old version: a live actor or group, the kernel's own copy of a remote function
    or class, the job's uploaded files, or the workers of a cluster that RayLab did not start."""
    changes: Changes
    name: str = ""
    """The name of the actor's class, or of the definition."""
    module: str = ""
    """The module that has the definition."""
    holder_id: str | None = None
    """The id of the actor, or of the group's placement group."""
