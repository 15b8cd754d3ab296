"""What all records and requests have in common."""

import os

from pydantic import BaseModel, ConfigDict

# Reading the fields' docstrings would double the time to import RayLab, and only the generator
# needs them.
_HAS_DESCRIPTIONS = "RAYLAB_DESCRIBE_RECORDS" in os.environ


class Record(BaseModel):
    model_config = ConfigDict(
        use_attribute_docstrings=_HAS_DESCRIPTIONS,
        json_schema_serialization_defaults_required=True,
        defer_build=True,
    )


class Request(BaseModel):
    model_config = ConfigDict(
        use_attribute_docstrings=_HAS_DESCRIPTIONS, extra="forbid", strict=True, defer_build=True
    )


class Problem(Record):
    """An error."""

    code: str
    message: str
    """The cause."""
    hint: str = ""
    """The way out."""
    log: str = ""
    """The end of Ray's log, if Ray failed."""
