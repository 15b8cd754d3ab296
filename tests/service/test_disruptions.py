"""Stop, Restart, Cancel and interrupts at random moments cost no kernel its variables.

RAYLAB_TEST_ROUNDS and RAYLAB_TEST_SEED make a longer or a different run.
"""

import os
import random
import time
from collections import Counter
from contextlib import ExitStack

import pytest

ROUNDS = int(os.environ.get("RAYLAB_TEST_ROUNDS", 5))
SEED = int(os.environ.get("RAYLAB_TEST_SEED", 1))
KERNELS = 3

PRELUDE = """
import asyncio, ctypes, os, time, ray
from concurrent.futures import ThreadPoolExecutor
kept = os.getpid()

@ray.remote(num_cpus=0.5)
def echo(value=None):
    return value

@ray.remote(num_cpus=0.5)
def gated(gate):
    while not os.path.exists(gate):
        time.sleep(0.02)

def submit(gate):
    while not os.path.exists(gate):
        ray.wait([echo.remote(ray.put(n)) for n in range(10)], num_returns=5, timeout=0.5)
"""
WORKLOADS = {
    "submitting": "submit(gate)",
    "waiting": "ray.get([gated.remote(gate), *(echo.remote() for _ in range(200))])",
    "awaiting": "await asyncio.gather(gated.remote(gate), *(echo.remote() for _ in range(20)))",
    "in threads": "pool = ThreadPoolExecutor()\n"
    "calls = [pool.submit(submit, gate), pool.submit(ray.get, gated.remote(gate))]\n"
    "[call.result() for call in calls]",
    "holding the GIL": "ref = gated.remote(gate)\n"
    "while not os.path.exists(gate): ctypes.PyDLL(None).sleep(2); echo.remote()\n"
    "ray.get(ref)",
}
ACTIONS = ("stop", "restart", "cancel", "force stop", "interrupt")
EXPECTED_ERRORS = {
    "stop": ("RayLabError",),
    "restart": ("RayLabError",),
    "cancel": ("TaskCancelledError", "RayTaskError"),
    "force stop": ("TaskCancelledError", "RayTaskError", "WorkerCrashedError"),
    "interrupt": ("KeyboardInterrupt", "CancelledError"),
}


def apply(action, server, cells):
    if action == "stop":
        server.stop_cluster()
    elif action == "restart":
        server.request("POST", "ray_init", json={"profile": "cpu", "restart": True})
    for cell in cells:
        if action == "interrupt":
            cell.kernel.interrupt()
        elif action in ("cancel", "force stop"):
            body = {"kernel_id": cell.kernel.id, "cell_id": cell.cell_id}
            server.request("POST", "cancel", json={**body, "force": action == "force stop"})


@pytest.mark.soak
def test_every_kernel_lives_and_keeps_its_variables(server):
    generator, endings = random.Random(SEED), Counter()
    with ExitStack() as stack:
        kernels = [stack.enter_context(server.kernel(f"{n}.ipynb")) for n in range(KERNELS)]
        pids = [kernel.value(PRELUDE + "kept") for kernel in kernels]
        for number in range(ROUNDS):
            gate = server.root / f"gate-{number}"
            workloads = generator.sample(sorted(WORKLOADS), KERNELS)
            actions = [ACTIONS[number % len(ACTIONS)]]
            actions += generator.sample(ACTIONS, generator.choice([0, 0, 1]))
            # In some rounds the actions can also come while the kernels are attaching.
            if generator.random() < 0.7:
                for attaching in [kernel.begin("%ray_init cpu") for kernel in kernels]:
                    assert not attaching.error
            cells = [
                kernel.begin(f"%ray_init cpu\ngate = {str(gate)!r}\n{WORKLOADS[workload]}")
                for kernel, workload in zip(kernels, workloads, strict=True)
            ]
            for action in actions:
                time.sleep(generator.uniform(0.1, 2.5))
                apply(action, server, cells)
            gate.touch()
            expected = tuple(name for action in actions for name in EXPECTED_ERRORS[action])
            for cell, workload, pid in zip(cells, workloads, pids, strict=True):
                where = f"round {number}: {actions} while {workload}"
                ending = cell.wait().reply.get("ename", "no error")
                assert ending.startswith(("no error", *expected)), f"{where}\n{cell.error}"
                assert cell.kernel.value("kept") == pid, where
                endings[ending.partition("(")[0]] += 1
    print(f"{endings.total()} disrupted cells in {ROUNDS} rounds: {dict(endings)}")
    assert {"RayLabError", "KeyboardInterrupt"} <= endings.keys()
