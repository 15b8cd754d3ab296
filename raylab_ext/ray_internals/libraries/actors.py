"""The classes of the actors that Ray and its libraries create, as the State API lists them."""

import re
from functools import lru_cache

from ...records.spec import is_own

_WORKER_CLASS = re.compile(r"MapWorker\(|(TrainController|RayTrainWorker|ImplicitFunc)$")
_HELPERS = {
    "ActorLocationTracker",
    "AutoscalingRequester",
    "JobSupervisor",
    "ProxyActor",
    "ServeController",
    "_AutoscalingCoordinatorActor",
    "_StatsActor",
    "bundle_reservation_check_func",
}


@lru_cache(1024)
def is_helper(name: str) -> bool:
    """Whether a function, class or method is internal to Ray or RayLab, and not users' work."""
    return is_own(name) or name.partition(".")[0] in _HELPERS


def is_library_actor(class_name: str) -> bool:
    """Whether the actor works for a dataset, a training run or a trial."""
    return bool(_WORKER_CLASS.match(class_name))
