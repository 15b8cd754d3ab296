"""Have the driver behind a Ray Client forward workers' lines as it received them.

It would otherwise send the text to print, which lacks an actor's markers and the bars of
`tqdm_ray`. That driver may not have RayLab, so this module is pickled by value.
"""

import json
import sys
from typing import Any, TextIO

import ray

PREFIX = "\ufffelines:"


def forward_whole() -> None:
    from ray.util.client.server import logservicer

    original = logservicer.print_worker_logs

    def print_worker_logs(data: dict[str, Any], file: TextIO) -> None:
        if str(data.get("pid")).isdigit():
            file.write(PREFIX + json.dumps(data))
        else:
            original(data, file)

    logservicer.print_worker_logs = print_worker_logs


ray.cloudpickle.register_pickle_by_value(sys.modules[__name__])
