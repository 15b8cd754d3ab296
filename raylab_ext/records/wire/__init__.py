"""The records of the HTTP API and the events socket.

This is their one definition: `make generate` derives TypeScript types and a docs page from it.
"""

from .base import *  # noqa: F403
from .cells import *  # noqa: F403
from .clusters import *  # noqa: F403
from .details import *  # noqa: F403
from .overview import *  # noqa: F403
from .usage import *  # noqa: F403
