"""What a kernel tells the service of its notebook's objects."""

from .wire import ObjectHolder, Record


class NotebookObjects(Record):
    holders: list[ObjectHolder]
    actors: dict[str, ObjectHolder]
    """For each actor that a variable holds, by its id, a row that lacks only the size."""
    borrowed: dict[str, int] = {}
    """The objects whose sizes only their owners know, each with the position of its holder."""
    is_complete: bool = True
    """False if the variables were too large to search to their ends."""
