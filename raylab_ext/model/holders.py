"""Build the records of things that hold resources."""

from typing import Any, Literal

from .wire import Holder, HolderForm

_KINDS: dict[HolderForm, Literal["task", "actor", "placement_group"]] = {
    "task": "task",
    "actor": "actor",
    "job": "actor",
    "placement_group": "placement_group",
    "actor_group": "placement_group",
}
_NOUNS = {"job": "job", "placement_group": "placement group", "actor_group": "actor group"}


def make_holder(form: HolderForm, id_: str, label: str, **facts: Any) -> Holder:
    name = f"{_NOUNS.get(form, '')} {label}".strip()
    return Holder(kind=_KINDS[form], form=form, id=id_, label=label, name=name, **facts)
