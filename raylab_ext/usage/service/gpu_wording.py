"""Word the advice about GPUs."""

from collections.abc import Sequence
from pathlib import PurePath

from ...records.units import format_duration, format_size
from ...records.wire import Advice, GpuProcess, GpuUse
from .gpu_use import IdleGpus, Oversized, RunMeter, SharedGpu


def advice(meters: Sequence[RunMeter | None]) -> list[Advice]:
    """Returns at most one line for a cell's runs, of which the latest comes last.

    An earlier run counts only for what its actors still hold.
    """
    for meter in filter(None, reversed(meters)):
        if meter.shared:
            return [Advice(code="gpu_shared", message=_shared(meter.shared))]
        if idle := meter.idle:
            return [Advice(code="gpu_idle", message=_idle(idle))]
    if meters[-1] and (oversized := meters[-1].oversized):
        return [Advice(code="gpu_oversized", message=_oversized(oversized))]
    return []


def describe_use(use: GpuUse) -> str:
    facts = [f"GPU time {format_duration(use.seconds)}"]
    if use.utilization is not None:
        facts.append(f"busy {use.utilization:.0f} %")
    if use.peak_memory is not None:
        facts.append(f"peak {_part_of(use.peak_memory, use.memory)}")
    return " · ".join(facts)


def _part_of(used: int, total: int | None) -> str:
    return f"{format_size(used)} of {format_size(total)}" if total else format_size(used)


def _shared(shared: SharedGpu) -> str:
    start, facts = f"GPU {shared.label} is also in use by", _facts_of(shared.process)
    if shared.notebook is None:
        return f"{start} another process ({facts}). Ray doesn't count that, so memory may run out."
    whose = f"the kernel of {shared.notebook}" if shared.notebook else "this notebook's own kernel"
    return f"{start} {whose} ({facts}). To free that memory, restart the kernel."


def _facts_of(process: GpuProcess) -> str:
    memory = "" if process.memory is None else format_size(process.memory)
    return ", ".join(filter(None, [PurePath(process.name).name, f"pid {process.pid}", memory]))


def _idle(idle: IdleGpus) -> str:
    holder, labels = idle.holder, sorted(idle.labels, key=lambda label: (len(label), label))
    gpus = f"GPU {labels[0]} has" if len(labels) == 1 else f"{len(labels)} GPUs have"
    # Whole minutes keep the line from changing, and from being read out, at every reading.
    minutes = int(idle.seconds // 60)
    time = "1 min" if minutes == 1 else format_duration(60 * minutes)
    start = f"{gpus} been reserved and idle for {time}"
    if holder.idle:
        way_out = " Release it if you are done with it." if holder.releasable else ""
        return f"{start}, held by {holder.name}, which has no call.{way_out}"
    return (
        f"{start} while {holder.name} runs. Check that its model and data are on the GPU, or that "
        "it needs one."
    )


def _oversized(found: Oversized) -> str:
    share = f"{int(1000 / found.tasks_per_gpu) / 1000:g}"
    return (
        f"Tasks of {found.function} queued while each kept its GPU {found.utilization:.0f} % busy, "
        f"with a peak of {_part_of(found.peak_memory, found.memory)}. With `num_gpus={share}`, "
        f"{found.tasks_per_gpu} would run on each GPU at once."
    )
