"""What the channel makes possible, to be checked on each kind of cluster."""

from ..prompt import Prompt
from ..waiting import until

_SECRET = "correct-horse-battery"
_WORK = f"""
import os, time, ray
@ray.remote(num_cpus=0, resources=place)
class Latch:
    is_open = False
    def open(self):
        self.is_open = True
    def say(self, text):
        print(text)
    def check(self):
        return self.is_open
@ray.remote(num_cpus=0, num_gpus=1, resources=place)
def inner(latch, rows):
    while not ray.get(latch.check.remote()):
        time.sleep(0.1)
    print("on GPU", *ray.get_gpu_ids())
    breakpoint()
    password = {_SECRET[::-1]!r}[::-1]
    raise ValueError(f"{{rows}} rows were refused with {{password}}")
@ray.remote(num_cpus=0, resources=place)
def outer(latch):
    ray.wait([inner.remote(latch, rows=7)])
latch = Latch.remote()
"""


def _texts(cell):
    """Ray's own log monitor adds an empty line if it finds a text before the text's newline."""
    return [line for line in cell.lines if not line.endswith(") ")]


def check_the_channel(kernel, address, *, has_logs_of_calls=False):
    """A nested task prints, pauses and fails on the node at that address. It needs a free GPU."""
    kernel.run(f"place = {{'node:{address}': 0.01}}{_WORK}")
    kernel.run("%ray_debug on")
    cell = kernel.run("ref = outer.remote(latch)")
    said = [kernel.run(f"ray.get(latch.say.remote({word!r}))") for word in ("one", "two")]
    last = kernel.run("ray.get(latch.open.remote())")
    prompt = Prompt(cell, name="inner", error=None)
    (line,) = until(lambda: _texts(cell))
    gpu = line.removeprefix("(inner) on GPU ")
    until(lambda: [label.split()[0] for label in prompt.pauses[0]["gpus"]] == [gpu])
    until(lambda: "(Latch) two" in [line for one in (cell, *said, last) for line in one.lines])
    assert [_texts(one) for one in said] == [["(Latch) one"], ["(Latch) two"]]
    (call,) = said[0].detail("tasks")["tasks"]
    log = "one" if has_logs_of_calls else "one\ntwo"
    until(lambda: said[0].detail("log", task_id=call["id"])["out"] == log)
    assert prompt.pause["frame"]["source"].startswith("password =")
    assert prompt.ask("rows = rows * 6") == ""
    prompt.send("continue")

    prompt = Prompt(cell, error="ValueError: 42 rows were refused with ***")
    assert prompt.ask("password") == "'***'"
    prompt.send("continue")
    cell.until_counts(finished=1)
    kernel.run("%ray_debug off\nray.kill(latch)")

    def nested_failure():
        groups = cell.detail("errors")["errors"]
        assert _SECRET not in str(groups)
        return next((group for group in groups if group["variables_of"] == "inner"), None)

    group = until(nested_failure)
    assert group["variables"] == {"latch": "<ActorHandle>", "rows": "42", "password": "***"}
    assert group["messages"][0]["tasks"][0]["arguments"] == "latch=<ActorHandle>, rows=7"
    assert last.lines == []
