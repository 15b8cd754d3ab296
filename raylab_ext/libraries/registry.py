"""The libraries that RayLab shows. Other packages find them here, and never name one."""

from typing import TYPE_CHECKING

from ..records.spec import WorkloadKind
from .base import ApplicationLibrary, Library
from .data import DATA
from .serve import SERVE
from .train import TRAIN
from .tune import TUNE

if TYPE_CHECKING:  # Kernels import this module, and have no use for aiohttp.
    from ..clusters.dashboard import Row

LIBRARIES: dict[WorkloadKind, Library] = {one.kind: one for one in (DATA, TRAIN, TUNE, SERVE)}
APPLICATION_LIBRARIES = [one for one in LIBRARIES.values() if isinstance(one, ApplicationLibrary)]


def is_of_applications(row: "Row") -> bool:
    """Whether an actor or a placement group belongs to applications, and not to its Ray job."""
    return any(library.manages(row) for library in APPLICATION_LIBRARIES)


def replica_of(row: "Row") -> tuple[Library, str] | None:
    """The library and the name of the application that an actor is a replica of."""
    for library in APPLICATION_LIBRARIES:
        if name := library.application_of(row):
            return library, name
    return None
