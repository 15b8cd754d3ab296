"""The size and the time that a user asks of a profile whose machines RayLab gets."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from ..records.errors import RayLabError
from ..records.spec import ACCELERATOR_PREFIX
from ..records.units import plural
from ..records.work import ACCELERATOR_LABEL, ADDABLE_PREFIX, GPU_MEMORY_LABEL, Node
from .config import KNOWN_MODELS, NodeConfig, model_key, spell_model

_SIZE = re.compile(r"(\d{1,6})|(?:(\d{1,6})x)?(\d{1,6})x([A-Za-z0-9][\w.-]{0,62})", re.A | re.I)
_NUMBER = r"\d{1,7}(?:\.\d{1,6})?"
_UNITS = ("d(?:ays?)?", "h(?:ours?|rs?)?", "m(?:inutes?|ins?)?", "s(?:econds?|ecs?)?")
_UNIT_SECONDS = (86400, 3600, 60, 1)
TIME_PART = rf"{_NUMBER} *(?:{'|'.join(_UNITS)})"
"""Matches one number with its unit, such as `2 hours`."""
# Each has a group for the days, the hours, the minutes and the seconds. The last two are Slurm's.
_TIME_FORMS = (
    " *".join(f"(?:({_NUMBER}) *{unit})?" for unit in _UNITS),
    r"()(\d{1,5}):([0-5]?\d):([0-5]?\d)",
    r"(\d{1,4})-(\d{1,2})(?::([0-5]?\d)(?::([0-5]?\d))?)?",
)
_COMMON_TIMES = ("15m", "30m", "1h", "2h", "4h", "8h", "12h", "1d", "2d")
_ANY_MODEL = "GPU"


class Size(NamedTuple):
    nodes: int
    gpus: int | None = None
    """On each node. With None, the profile says."""
    model: str = _ANY_MODEL

    def suits(self, gpus: int, model: str | None) -> bool:
        """Whether a machine with those GPUs can be one of its nodes."""
        is_model = model_key(self.model) in (model_key(_ANY_MODEL), model_key(model or ""))
        return self.gpus is None or (is_model and self.gpus <= gpus)

    def describes(self, node: NodeConfig) -> bool:
        """Whether its nodes are like that one. A plain number of nodes describes any."""
        return self.gpus in (None, node.gpus) and self.suits(node.gpus, node.gpu_type)


def parse_size(text: str) -> Size:
    match = _SIZE.fullmatch("".join(text.split()).replace("×", "x"))
    if match and match[1] and int(match[1]):
        return Size(int(match[1]))
    if match and match[3] and int(match[2] or 1) and int(match[3]):
        return Size(int(match[2] or 1), int(match[3]), match[4])
    hint = "Give a number of nodes, or a shape such as 8xH100 or 2x8xH100."
    raise RayLabError("bad_request", f"{text[:80]!r} is not a size.", hint)


def parse_time(text: str) -> int:
    """Returns the seconds in a time such as `2h`, `1.5 hours`, `1d12h`, `1:30:00` or `1-12`."""
    plain = " ".join(text.lower().split())
    for form in _TIME_FORMS:
        if match := re.fullmatch(form, plain, re.ASCII):
            parts = zip(match.groups(), _UNIT_SECONDS, strict=True)
            if seconds := round(sum(float(number or 0) * unit for number, unit in parts)):
                return seconds
    if match := re.fullmatch(r"([1-9]\d{0,5})|(\d{1,5}):([0-5]\d)", plain, re.ASCII):
        hours, minutes = ("{0}h", "{0}m") if match[1] else ("{1}h{2}m", "{1}m{2}s")
        choices = f"'{hours}' or '{minutes}'".format(*match.groups())
        raise ValueError(f"{plain!r} is ambiguous; write {choices}")
    raise ValueError(f"{text[:80]!r} is not a time; write it like '2h', '30m' or '1:30:00'")


def offered_times(limit: str | None) -> list[str]:
    shorter = (t for t in _COMMON_TIMES if not limit or parse_time(t) < parse_time(limit))
    return [limit or "", *shorter]


def name_of(nodes: Sequence[NodeConfig]) -> str:
    """Nodes of one kind are named as `parse_size` reads them, such as `2x8xH100`."""
    shapes = {(node.gpus, node.gpu_type) for node in nodes}
    if len(shapes) != 1 or not nodes[0].gpus:
        return str(len(nodes))
    each = f"{nodes[0].gpus}x{nodes[0].gpu_type or _ANY_MODEL}"
    return f"{len(nodes)}x{each}" if nodes[1:] else each


def with_gpus(kind: NodeConfig, gpus: int | None) -> NodeConfig:
    """One node of a kind. With fewer of its GPUs, it has that share of its CPUs too."""
    if gpus is None or gpus == kind.gpus:
        return kind.model_copy(update={"count": 1})
    cpus = kind.cpus and max(1, kind.cpus * gpus // kind.gpus)
    return kind.model_copy(update={"count": 1, "gpus": gpus, "cpus": cpus})


def too_many(profile: str, count: int, limit: int) -> RayLabError:
    message = f"The profile {profile} allows {plural(limit, 'node')}, not {count}."
    return RayLabError("profile_unavailable", message, "Ask for fewer, or for a higher limit.")


def accelerator_type(model: str) -> str:
    """Ray's name for a model. One that is not NVIDIA's is spelled as it was given."""
    return spell_model(model) if model.islower() or model.upper() in KNOWN_MODELS else model


def kind_of_node(number: int, node: NodeConfig, most: int | None = None) -> Node:
    """A node that has yet to be added, as Ray will see it."""
    total = {"CPU": node.cpus or max(1, node.gpus), "GPU": node.gpus}
    total |= {**node.resources, **node.unit_resources}
    labels = dict(node.labels)
    if node.gpu_type:
        labels[ACCELERATOR_LABEL] = model = accelerator_type(node.gpu_type)
        total[ACCELERATOR_PREFIX + model] = 1
    if node.gpu_memory:
        labels.setdefault(GPU_MEMORY_LABEL, f"{node.gpu_memory // 2**20}MB")
    # A profile doesn't say how much memory a node has, so no request for it is refused.
    total["memory"] = 2**60
    return Node(id=f"{ADDABLE_PREFIX}{number}", total={**total}, labels=labels, most=most)
