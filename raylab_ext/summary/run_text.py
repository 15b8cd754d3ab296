"""Word a run for the outputs that a kernel shows."""

from ..records.units import format_amount, format_duration, format_size, plural
from ..records.wire import Cell, Counts, ErrorGroup, Frame, Holder, Pause, Progress, Workload
from ..usage.service.gpu_wording import describe_use

_STATE_ORDER = ("reused", "finished", "failed", "cancelled", "running", "waiting")


def counts_text(counts: Counts, reused: int = 0) -> str:
    amounts = {"reused": reused, **dict(counts), "finished": counts.finished - reused}
    return ", ".join(f"{n:,} {state}" for state in _STATE_ORDER if (n := amounts[state]))


def progress_text(progress: Progress, unit: str = "") -> str:
    facts = []
    if progress.done is not None:
        total = "" if progress.total is None else f" of {progress.total:,.10g}"
        facts.append(f"{progress.done:,.10g}{total} {unit}".rstrip())
    ranges = (
        {r.name: (r.low, r.high) for r in progress.ranges} if isinstance(progress, Cell) else {}
    )
    for name, value in progress.metrics.items():
        # Among the metrics, these are those of one task only.
        if name not in ("done", "total") and not (ranges and name == "step"):
            ends = dict.fromkeys(map(_number_text, ranges.get(name, [value])))
            facts.append(f"{name} {' to '.join(ends)}")
    return " · ".join(facts)


def _number_text(value: float | None) -> str:
    return "not finite" if value is None else format(value, ".4g")


def workload_lines(workload: Workload) -> list[str]:
    title = f"{workload.kind.capitalize()} {workload.name}: {workload.status or workload.state}"
    lines = [" · ".join(filter(None, [title, progress_text(workload, workload.unit)]))]
    notes = (f"{part.name}: {part.note}" for part in workload.parts if part.note)
    return list(filter(None, [*lines, workload.error, workload.note, *notes]))


def progress_line(cell: Cell, now: float) -> str:
    """How far each function has come, and in what time."""
    progress = [f"{f.name} {f.counts.finished:,} of {f.counts.total:,}" for f in cell.functions]
    return " · ".join([*progress, *times(cell, now)] if progress else [])


def times(cell: Cell, now: float) -> list[str]:
    facts = [] if cell.lost else [format_duration((cell.ended_at or now) - cell.started_at)]
    if cell.expected_end and cell.expected_end > now:
        facts.append(f"about {format_duration(cell.expected_end - now)} left")
    return facts


def detail_lines(cell: Cell) -> list[str]:
    lines = [cell.lost]
    lines += [line for workload in cell.workloads for line in workload_lines(workload)]
    lines += [progress_text(cell), *(rank.note for rank in cell.ranks)]
    if cell.failed_actors:
        lines.append(f"The constructor of {plural(cell.failed_actors, 'actor')} failed.")
    lines += [pause_text(pause) for pause in cell.pauses if not pause.is_stepping]
    lines += [f"{waiting.name}: {waiting.message}" for waiting in cell.waiting]
    for earlier in cell.earlier_runs:
        lines += [f"Earlier run: {w.name}: {w.message}" for w in earlier.waiting]
    left = sum((run.counts + run.nested for run in cell.earlier_runs), Counts())
    for label, counts in (("Nested tasks", cell.nested), ("Earlier runs", left)):
        if counts.total:
            lines.append(f"{label}: {counts_text(counts)}")
    if cell.held:
        lines.append(f"Keeps alive: {', '.join(map(_held_text, cell.held))}")
    if cell.gpu_use:
        lines.append(describe_use(cell.gpu_use))
    lines += [text for advice in cell.advice for text in (advice.message, advice.snippet)]
    return list(filter(None, [*lines, cell.partial]))


def _held_text(holder: Holder) -> str:
    if holder.form not in ("loaded", "ranks"):
        return holder.name
    state = "loading" if holder.loading else "idle" if holder.idle else "busy"
    gpus = holder.resources.get("GPU")
    held = f", {format_amount('GPU', gpus)}" if gpus else ""
    return f"{holder.name} ({state}{held})"


def pause_text(pause: Pause) -> str:
    name = pause.name if pause.rank is None else f"{pause.name}, rank {pause.rank},"
    held = " and ".join(format_amount(*item) for item in pause.resources.items())
    return (
        f"{name} is paused at {_place(pause.frame)}{held and f', and holds {held}'}. "
        "Debug or cancel it in JupyterLab's Ray panel."
    )


def error_text(group: ErrorGroup) -> str:
    """Names the first task that failed in this way, its error, and the line that raised it.

    A cell's output is saved and shared, so the task's arguments are left out.
    """
    tasks = ((task, message.text) for message in group.messages for task in message.tasks)
    first, cause = next((t for t in tasks if t[0].id == group.task_id), (None, group.cause))
    name = group.function
    if group.position and name:
        name = f"The {_ordinal(group.position)} call of {name}"
    elif first and first.is_nested and name:
        name = f"A nested call of {name}"
    others = f", and {group.count - 1:,} more like it" if group.count > 1 else ""
    lines = [f"{name or 'A task'} failed{others}: {cause}"]
    frames = [frame for frame in group.frames if not frame.is_internal]
    for frame in ([frame for frame in frames if frame.cell] or frames)[-1:]:
        lines.append(f"  {_place(frame)}{frame.source and f': {frame.source}'}")
    if memory := group.memory:
        users = ", ".join(f"{one.name} {format_size(one.memory or 0)}" for one in memory.others)
        lines.append(f"  {memory.message}{users and f' Also there: {users}.'}")
    return "\n".join([*lines, f"  {group.hint}"] if group.hint else lines)


def _ordinal(number: int) -> str:
    suffix = (
        "th" if 11 <= number % 100 <= 13 else {1: "st", 2: "nd", 3: "rd"}.get(number % 10, "th")
    )
    return f"{number:,}{suffix}"


def _place(frame: Frame) -> str:
    file = f"cell [{frame.cell.execution_count}]" if frame.cell else frame.file
    return f"{file}, line {frame.line}"
