"""A fork server without Ray: `python forking.py LIBRARY...` preloads those libraries.

It then runs each JSON line of its input as code in a new fork, and prints `result`. With no library
it stands for cold workers.
"""

import json
import os
import subprocess
import sys
import traceback
from contextlib import contextmanager
from functools import partial

from raylab_ext.workers.warm import adoption
from raylab_ext.workers.warm.hiding import HiddenModules
from raylab_ext.workers.warm.importing import Imports
from raylab_ext.workers.warm.threads import SINGLE_THREADED, ThreadPools


@contextmanager
def forks(*libraries, env=None):
    """Yields a function that runs code in a fork, and returns the code's `result`."""
    command, environ = [sys.executable, "-P", __file__, *libraries], {**os.environ, **(env or {})}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=environ, text=True, **pipes) as process:

        def run(code):
            print(json.dumps(code), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield run


def _answer(answers, value):
    print(json.dumps(value), file=answers, flush=True)
    os._exit(0)


def main():
    answer = partial(_answer, os.fdopen(os.dup(1), "w"))
    os.dup2(2, 1)
    environ, imports = dict(os.environ), Imports()
    hidden = HiddenModules(imports, ThreadPools(()))
    for library in sys.argv[1:]:
        adoption.set_environ({**environ, **SINGLE_THREADED})
        imports.add(library, hidden.modules)
        hidden.show_all()
        pools = ThreadPools(path for record in imports.records.values() for path in record.binaries)
        hidden = HiddenModules(imports, pools)
    for line in sys.stdin:
        if os.fork() == 0:
            adoption.set_environ(environ)
            if sys.argv[1:]:
                adoption.reseed(imports, hidden.modules)
                hidden.check_imports(lambda _, reason: answer({"stepped aside": reason}))
            try:
                exec(json.loads(line), names := {"os": os, "sys": sys})
                answer(names["result"])
            except Exception:  # noqa: BLE001 - the test shows it
                answer({"raised": traceback.format_exc()})
        if os.wait()[1]:
            sys.exit("A fork has crashed.")


if __name__ == "__main__":
    main()
