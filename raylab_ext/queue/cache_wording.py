"""Word what has become of saved results."""

from collections.abc import Iterable

from ..records.cache_notes import CacheNote
from ..records.units import plural
from ..records.wire import Advice

_MAX_NAMED = 4
_NOUNS = {
    "function": "{}",
    "value": "{}",
    "option": "{}",
    "Python": "Python's version",
    "call": "the call that made an argument",
    "variable": "the environment variable {}",
}


def advice(notes: Iterable[tuple[CacheNote, int]]) -> list[Advice]:
    """The calls that differ only in what has changed, such as each one's file, share a line."""
    merged: dict[CacheNote, tuple[set[str], int]] = {}
    for note, count in notes:
        changes, before = merged.get(note._replace(changes=()), (set(), 0))
        merged[note._replace(changes=())] = changes.union(note.changes), before + count
    return [
        _advice(note._replace(changes=tuple(changes)), count)
        for note, (changes, count) in merged.items()
    ]


def _advice(note: CacheNote, count: int) -> Advice:
    if note.kind == "earlier":
        return Advice(code="cache_earlier", message=message(note, count))
    is_miss = note.kind in ("changed", "inputs", "damaged")
    return Advice(code="cache_miss" if is_miss else "cache_unsaved", message=message(note, count))


def message(note: CacheNote, count: int) -> str:
    are, were, them = ("is", "was", "it") if count == 1 else ("are", "were", "them")
    name, (changes, have) = note.function, _changes(note)
    of = "" if f"function {name}" in note.changes else f" of {name}"
    unused = f"{plural(count, 'saved result')}{of} {are} not used, since {changes} {have} changed."
    results = f"{plural(count, 'result')} of {name}"
    match note.kind:
        case "changed" if name != "<lambda>":
            return f'{unused} To keep {them}, use cache="arguments".'
        case "changed" | "inputs":
            return unused
        case "damaged":
            saved = plural(count, "saved result")
            return f"{saved} of {name} can't be read, and {are} computed again."
        case "earlier":
            return (
                f"{plural(count, 'result')} {were} made by an earlier version of {name}, which "
                f'cache="arguments" accepts. Since then, {changes} {have} changed.'
            )
        case "mixed":
            return (
                f'{results} {are} saved for cache="arguments" only, since the workers may have had '
                f"another version of {changes}."
            )
        case "unsure":
            return f"{results} {were} not saved, since {changes} changed meanwhile."
    return f"{results} {were} not saved. {note.reason}."


def _changes(note: CacheNote) -> tuple[str, str]:
    """Returns the changes in words, with the function's own first, and their verb."""
    labels = sorted(note.changes, key=lambda label: (label != f"function {note.function}", label))
    pairs = (label.partition(" ") for label in labels)
    words = [_NOUNS.get(kind, f"the {kind} {{}}").format(name) for kind, _, name in pairs]
    if len(words) > _MAX_NAMED:
        words[_MAX_NAMED - 1 :] = [f"{len(words) - _MAX_NAMED + 1:,} more"]
    if len(words) > 1:
        return f"{', '.join(words[:-1])} and {words[-1]}", "have"
    return (words or ["its code"])[0], "has"
