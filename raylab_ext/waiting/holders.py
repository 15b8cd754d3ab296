"""Build the records of things that hold resources."""

from typing import Any

from ..records.wire import Holder, HolderForm
from . import wording
from .facts import Subject


def make_holder(form: HolderForm, id_: str, label: str, noun: str = "", **fields: Any) -> Holder:
    """`noun` is for a workload, and is what its library calls one."""
    is_group = form in ("placement_group", "actor_group", "ranks")
    fields.setdefault(
        "kind", "placement_group" if is_group else "task" if form == "task" else "actor"
    )
    name = wording.name(Subject(form, label, noun))
    return Holder(form=form, id=id_, label=label, name=name, **fields)
