"""A RayLab 0.1 server starts its clusters by running this module in a kernel's environment.

It can't run a cluster of this release, so this reports which side to upgrade, in the form in which
that server expects a failed start.
"""

import json
import sys

from ..link import VERSION
from ..model.versions import release_mismatch

if __name__ == "__main__":
    error = release_mismatch(kernel=VERSION, server=1)
    cause = f"{error.message} {error.hint}"
    print(json.dumps({"event": "failed", "cause": cause, "log": ""}), flush=True)
    sys.stdin.read()  # The server stops this process once it has read the cause.
