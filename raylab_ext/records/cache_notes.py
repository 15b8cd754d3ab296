"""What a user should know about a call with `cache=`, other than that its result was reused."""

from typing import Literal, NamedTuple

NoteKind = Literal["changed", "inputs", "damaged", "earlier", "mixed", "unsure", "unsaved"]


class CacheNote(NamedTuple):
    kind: NoteKind
    """A saved result is not used because the function has `changed`, its `inputs` have, or it is
    `damaged`. One from an `earlier` version is used. A new result is of `mixed` versions of the
    code, is not saved because its inputs are `unsure`, or is `unsaved` for the given reason."""
    function: str
    changes: tuple[str, ...] = ()
    """Labels such as `function embed`, `global SCALE` and `file data.csv`."""
    reason: str = ""
