"""Build the records of things that hold resources."""

from typing import Any, Literal

from ..records.wire import Holder, HolderForm
from . import wording
from .facts import Subject

_KINDS: dict[HolderForm, Literal["task", "actor", "placement_group"]] = {
    "task": "task",
    "actor": "actor",
    "job": "actor",
    "placement_group": "placement_group",
    "actor_group": "placement_group",
    "data": "actor",
    "train": "actor",
    "tune": "actor",
    "serve": "actor",
}


def make_holder(form: HolderForm, id_: str, label: str, **fields: Any) -> Holder:
    name = wording.name(Subject(form, label))
    return Holder(kind=_KINDS[form], form=form, id=id_, label=label, name=name, **fields)
