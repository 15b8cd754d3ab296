"""Ray Train: a workload for each `fit()`, with a part for each rank."""

from ...waiting.facts import Requester
from ..base import Library


class Train(Library):
    kind = "train"
    module = "ray.train.v2.api.data_parallel_trainer"
    noun = "training run"
    unit = "steps"
    requester = Requester("each worker", "bundle", "its workers need")
    is_gang = True


TRAIN = Train()
