"""The kinds of event that workers send.

An event is a dict of plain data, with its `kind` and `sender`. The probe's also have the time `at`
by the worker's clock, and the worker's `node_id`, `worker_id` and `pid`. Ids are in hexadecimal.
"""

from typing import Any

Event = dict[str, Any]

START = "start"
"""A task has begun: its `task_id`, `attempt`, `name`, `function`, `actor_id`, `slots` and `gpus`.

`slots` has the positions of its units by resource, and `gpus` has the node's ids for its GPUs.
"""
END = "end"
"""The fields of a start, with `started_at`, and any exception's class as `error`."""
CHILD = "child"
"""The task `parent_id` has submitted something.

That is either a `placement_group`, or a `task_id` with its `spec`, masked `arguments`, `retries`
after an exception, and the ids of its `dependencies`. An actor is known by its constructor.
"""
FAILED = "failed"
"""The `traceback` of a `task_id` and `attempt`, with the `variables` of the failing `function`."""
USAGE = "usage"
"""The `peak_memory` and `peak_gpu_memory` of a `task_id` and `attempt` so far, and `stacks`.

Each of those is a stack and the seconds that the task has spent in it since the last such event.
"""
PAUSE = "pause"
"""News from the debugger with this `id`: a new `state`, the `facts` of a stop, `text`, or none."""
SECRET = "secret"
"""A `value` to mask."""
MISSING = "missing"
"""A `feature` that this worker can't provide, and the `cause`."""

PLAIN = "plain-"
"""Begins the name of a sender that does not encrypt."""
PRIVATE = (FAILED, PAUSE, SECRET)
"""A worker that should encrypt and can't sends none of these, and leaves out `arguments`."""
