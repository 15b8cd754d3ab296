"""Ray Tune: a workload for each experiment, with a part for each trial."""

from ...waiting.facts import Requester
from ..base import Library


class Tune(Library):
    kind = "tune"
    module = "ray.tune"
    noun = "tuning run"
    unit = "trials"
    requester = Requester("a trial", "bundle")


TUNE = Tune()
