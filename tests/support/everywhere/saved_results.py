"""What `cache=` must do on every kind of cluster."""

from ..waiting import until

_DEFINE = """
import os, uuid, ray, raylab_ext as raylab
FACTOR = 2
@raylab.remote(cache=True)
def kept(n):
    return n * FACTOR, uuid.uuid4().hex, bytes(300_000)
@raylab.distributed(cpus=1, cache=True)
def kept_ranks(made):
    return made[1], uuid.uuid4().hex
@ray.remote
def one():
    return 1
"""


def check_saved_results(kernel):
    """Only the kernel's process ever touches the store, so workers need no way to it."""
    kernel.run(_DEFINE)
    call = "ray.get(kept_ranks.remote(kept.remote({})))"
    first = kernel.value(call.format("1"))
    for argument in ("1", "ray.put(1)", "one.remote()"):
        again = kernel.run(call.format(argument))
        assert again.result == repr(first)
    assert again.until_counts(finished=3)["reused"] == 2
    changed = kernel.run("FACTOR = 3; ray.get(kept.remote(1))[0]")
    assert changed.result == "3"
    until(lambda: "the global FACTOR has changed" in str(changed.shown["advice"]))
