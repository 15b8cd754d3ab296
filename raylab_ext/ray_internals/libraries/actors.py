"""The classes of the actors that Ray's libraries create, as the State API lists them."""

import re

_WORKER_CLASS = re.compile(r"MapWorker\(|(TrainController|RayTrainWorker|ImplicitFunc)$")


def is_library_actor(class_name: str) -> bool:
    """Whether the actor works for a dataset, a training run or a trial."""
    return bool(_WORKER_CLASS.match(class_name))
