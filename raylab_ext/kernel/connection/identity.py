"""Who this process is to the service, and which Python it runs."""

import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path

from ...link.messages import Interpreter, KernelIdentity
from ...tasks.kernel.executions import ipython


def identity() -> KernelIdentity:
    application = getattr(getattr(ipython(), "kernel", None), "parent", None)
    # Jupyter names a kernel's connection file after the kernel's id.
    named = re.search(r"kernel-([\w-]+)\.json$", getattr(application, "connection_file", ""))
    name = os.environ.get("JPY_SESSION_NAME") if application else sys.argv[0]
    if application:  # VS Code names its notebook in a variable.
        name = ipython().user_ns.get("__vsc_ipynb_file__", name)
    return KernelIdentity(
        kernel_id=named[1] if named else f"process-{os.getpid()}",
        name=Path(name or "").name.lstrip("-") or ("a kernel" if application else "Python"),
        location=str(Path(name or "").absolute()),
        pid=os.getpid(),
    )


def interpreter(environ: Mapping[str, str]) -> Interpreter:
    return Interpreter(python=sys.executable, environ=dict(environ))
