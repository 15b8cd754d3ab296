"""Count a rank's collectives, break off one that can't finish, and renew the process groups."""

import gc
import sys
from collections.abc import Mapping
from contextlib import suppress
from datetime import timedelta
from typing import Any
from weakref import WeakKeyDictionary

from ....progress.worker.pace import torch_world, unfinished_gloo_work

Layout = dict[str, tuple[list[int], str]]
"""The ranks and the back end of each process group but the default one, by name."""
_UNUSED_TAG = 0x5241594C


class Collectives:
    def __init__(self) -> None:
        self._at_start: WeakKeyDictionary[Any, int] = WeakKeyDictionary()
        self._broken_off: set[object] = set()
        """torch goes on listing such work as unfinished."""

    def begin_call(self) -> None:
        self._at_start = WeakKeyDictionary(_sequence_numbers())

    def counts(self) -> dict[str, int]:
        numbers = _sequence_numbers().items()
        return {group.group_name: n - self._at_start.get(group, 0) for group, n in numbers}

    def unanswered(self) -> list[str]:
        """gloo also counts messages between two ranks, so its counts alone prove nothing."""
        is_waiting = bool(unfinished_gloo_work() - self._broken_off)
        groups = _sequence_numbers()
        return [g.group_name for g in groups if is_waiting or g._get_backend_name() == "nccl"]

    def sever(self) -> Layout:
        """End every collective that this rank is in. Its process groups are useless after this."""
        layout: Layout = {}
        for group in _groups():
            torch = sys.modules["torch"]
            backends = torch.distributed.get_backend_config(group)
            if group is not torch.distributed.group.WORLD:
                layout[group.group_name] = (
                    torch.distributed.get_process_group_ranks(group),
                    str(torch.distributed.get_backend(group)),
                )
            # gloo has no abort, but it closes all of a group's connections once a wait times out.
            for peer in set(range(group.size())) - {group.rank()} if "gloo" in backends else ():
                with suppress(RuntimeError):
                    work = group.recv([torch.zeros(1, device="cpu")], peer, _UNUSED_TAG)
                    work.wait(timedelta(milliseconds=1))
            if "nccl" in backends:
                group.abort()
        return layout

    def renew(self, layout: Layout, prefix: str) -> None:
        """Make the severed groups again. All ranks must call this, with all ranks' layouts."""
        if not (old := {group.group_name: group for group in _groups()}):
            return
        dist, world = sys.modules["torch.distributed"], torch_world()
        default, made = dist.group.WORLD, world.group_count
        settings = {
            "backend": None if dist.get_backend() == "undefined" else dist.get_backend(),
            "store": dist.PrefixStore(prefix, dist.distributed_c10d._get_default_store()),
            "rank": default.rank(),
            "world_size": default.size(),
            "timeout": default._get_backend(default._device_types[0]).options._timeout,
            "device_id": default.bound_device_id,
        }
        self._broken_off = unfinished_gloo_work()
        dist.destroy_process_group()
        dist.init_process_group(**settings)
        new = {default.group_name: dist.group.WORLD}
        for name, (ranks, backend) in sorted(layout.items()):
            # A device mesh knows its groups by name, and a new group is named after this counter.
            world.group_count = int(name) if name.isdigit() else made + len(new)
            new[name] = dist.new_group(ranks, settings["timeout"], backend)
        world.group_count = made + len(new)
        _replace_everywhere({id(group): new[name] for name, group in old.items()}, [*old.values()])
        self.begin_call()


def _groups() -> list[Any]:
    return list(getattr(torch_world(), "pg_names", ()))


def _sequence_numbers() -> dict[Any, int]:
    numbers = {}
    for group in _groups():
        with suppress(RuntimeError):  # Only gloo, NCCL and UCC have such a number.
            numbers[group] = group._get_sequence_number_for_group()
    return numbers


def _replace_everywhere(new: Mapping[int, Any], old: list[Any]) -> None:
    """Give the new groups to the variables, models and device meshes that hold the old ones."""
    torch = sys.modules["torch"]
    tables = []
    for holder in gc.get_objects():
        if issubclass(type(holder), torch.nn.parallel.DistributedDataParallel):
            if id(group := vars(holder).get("process_group")) in new:
                holder._update_process_group(new[id(group)])
        elif issubclass(type(holder), torch.distributed.DeviceMesh):
            tables += [value for value in vars(holder).values() if type(value) is dict]
    for holder in [*gc.get_referrers(*old), *tables]:
        places = holder if type(holder) in (dict, list) else getattr(holder, "__dict__", None)
        if type(places) in (dict, list) and places is not old:
            for key, value in list(places.items() if type(places) is dict else enumerate(places)):  # type: ignore[arg-type]
                if id(value) in new:
                    places[key] = new[id(value)]  # type: ignore[index]
