"""`%%ray`. The cluster has three GPUs on two nodes, and its workers lack RayLab."""

import re

import pytest

from tests.support.everywhere.rank_cells import check_rank_cells
from tests.support.prompt import Prompt
from tests.support.waiting import until

from .conftest import in_ranks


def held(cell):
    return [(h["name"], h["idle"], len(h["gpus"]), h["releasable"]) for h in cell.shown["held"]]


def test_ranks_queue_start_stay_and_end(kernel, server):
    kernel.run("ref = ray.remote(num_gpus=1)(gate).remote('free-for-ranks')")
    until(lambda: kernel.value("ray.available_resources()['GPU']") == 2)
    code = "%%ray --gpus 3\nimport os\npids = [*globals().get('pids', ()), os.getpid()]"
    first = kernel.begin(code, "first")
    first.until_waiting("busy", "held by gate from cell")
    kernel.open_gate("free-for-ranks")
    assert first.wait().reply["status"] == "ok", first.error
    variables = "[os.environ[name] for name in ('RANK', 'WORLD_SIZE', 'GROUP_WORLD_SIZE')]"
    assert in_ranks(kernel, variables) == [[str(rank), "3", "2"] for rank in range(3)]
    kernel.run(code, "first")
    assert in_ranks(kernel, "len(pids), len(set(pids))") == [(2, 1)] * 3
    until(lambda: held(first) == [("3 %%ray ranks", True, 3, True)])

    assert "use %%ray --gpus 2 --new" in kernel.fail("%%ray --gpus 2\npids = 0")
    assert "has room for 3" in kernel.fail("%%ray --gpus 4 --new\npids = 0")
    assert "The ranks are 0 to 2" in kernel.fail("%%ray --rank 3\npids = 0")
    kernel.run("%%ray --rank 1\npids = 'changed'")
    assert kernel.value("raylab.fetch('pids', rank=1)") == "changed"
    assert in_ranks(kernel, "len(pids)") == [2, 7, 2]

    blocked = kernel.run("ref = ray.remote(num_gpus=1)(lambda: 1).remote()")
    holder = blocked.until_waiting("busy", "held by the 3 %%ray ranks from cell")["holders"][0]
    server.request("POST", "release", json={"kernel_id": kernel.id, "id": holder["id"]})
    assert kernel.value("ray.get(ref)") == 1
    assert "since they were released" in kernel.fail("raylab.fetch('pids')")
    again = kernel.run("%%ray\n'pids' in globals()")
    assert again.result == "False"
    assert "they were released. The ranks' variables have gone" in again.printed
    assert "Released the 1 GPU rank" in kernel.run("%ray_release").printed


def test_what_works_on_every_cluster(kernel):
    check_rank_cells(kernel)


def test_variables_are_sent_until_the_ranks_assign_them(kernel):
    kernel.run("""
import threading, xml.dom.minidom, numpy as np
rate, data, lock = 1, np.zeros(2), threading.Lock()
def scaled():
    return rate * factor
class Box:
    def read(self):
        return rate
box = Box()
""")
    error = kernel.fail("%%ray --cpus 2\nprint('ran'); lock.acquire()")
    assert "can't be sent lock (cannot pickle" in error
    assert "no ranks" in kernel.fail("raylab.fetch('rate')")
    kernel.run("""%%ray --cpus 2
factor, lock = 10, 'own'
data += 1
box.seen = lock, xml.dom.minidom.Node.TEXT_NODE
def later():
    return scaled()
""")
    kernel.run("rate = 2")
    assert kernel.run("%%ray\nlater(), box.read(), box.seen").result == "(20, 2, ('own', 3))"
    assert kernel.value("type(raylab.fetch('box', rank=0)) is Box")
    assert kernel.run("%%ray\nbox.seen").result == "('own', 3)"
    kernel.run("box = Box()")
    assert kernel.run("%%ray\nvars(box)").result == "{}"

    kernel.run("%%ray --rank 0\nrate = rate")
    kernel.run("rate, data = 3, None")
    cell = kernel.run("%%ray\nboth = rate, data.tolist()")
    assert in_ranks(kernel, "both") == [(2, [1, 1]), (3, [1, 1])]
    assert "The ranks have assigned data, so the notebook's new value is not sent" in cell.printed
    kernel.run("%%ray\ndel data, rate")
    assert kernel.run("%%ray\nrate, data").result == "(3, None)"
    assert "name 'nothing' is not defined" in kernel.fail("raylab.fetch('nothing')")


def test_it_feels_like_a_cell(kernel):
    kernel.run("def divide(n):\n    return 1 / n\nword = 'sent'")
    live = kernel.begin("""%%ray --cpus 2
import os, sys
rank = int(os.environ["RANK"])
print("own", rank)
gate("cell-goes-on")
from tqdm.auto import tqdm
for _ in tqdm(range(3)):
    raylab.report(loss=0.5)
display({"text/html": f"<b>{rank}</b>", "text/plain": "bold"}, raw=True)
%time timed = divide(2)
!echo {word}
rank, timed""")
    until(lambda: "[rank 1] own 1" in live.printed)
    kernel.open_gate("cell-goes-on")
    assert live.result == "(0, 0.5)", live.error
    lines = live.printed.splitlines()
    assert "[rank 0] own 0" in lines
    assert any(re.fullmatch(r"\[rank.*\] sent\s*", line) for line in lines), lines
    assert "Wall time" in live.printed
    assert "it/s" not in live.printed
    assert live.displays().count("bold") == 1
    assert len([bar for bar in live.bars if "3/3" in bar]) == 1
    until(lambda: live.shown["metrics"] == {"loss": 0.5})
    assert kernel.run("%%ray\nrank;").result is None
    until(lambda: "timed" in kernel.complete("%%ray\nprint(time"))
    until(lambda: ".as_integer_ratio" in "".join(kernel.complete("%%ray\ntimed.as_int")))
    assert "timed" not in kernel.complete("print(time")

    failed = kernel.begin("%%ray\n\nkept = 1\ndivide(0)")
    assert failed.wait().reply["ename"] == "ZeroDivisionError"
    assert failed.error.count("Traceback") == 1
    assert "Ranks 0-1 of 2 failed" in failed.error
    assert re.search(
        r"Cell In\[\d+\], line 4.*-> 4 divide\(0\).*-> 2 +return 1 / n", failed.error, re.S
    )
    assert "raylab_ext" not in failed.error
    failed.until_counts(failed=1)
    failed = kernel.begin("%%ray\nkept / 0").wait()
    until(
        lambda: (
            [group["variables"] for group in failed.detail("errors")["errors"]] == [{"kept": "1"}]
        )
    )
    assert kernel.fail("%%ray\nsys.exit(3) if rank else [][0]").count("Traceback") == 2
    kernel.run("%%ray\nimport weakref\nclass Big: pass\nbig = Big()\nis_kept = weakref.ref(big)")
    assert "TypeError" in kernel.fail("%%ray\ndivide(big)")
    assert kernel.run("%%ray\ndel big\nis_kept()").result is None
    assert "line 2" in kernel.fail("%%ray\nkept = = 2")
    assert in_ranks(kernel, "kept") == [1, 1]

    paused = kernel.begin("%%ray --rank 1\nsecret = 42\nbreakpoint()\nsecret")
    prompt = Prompt(paused, rank=1)
    assert prompt.ask("p secret + 1") == "43"
    prompt.send("continue")
    assert paused.result == "42"


@pytest.mark.soak
def test_plots_come_from_rank_0(kernel):
    cell = kernel.run("%%ray --cpus 2\nimport matplotlib.pyplot as plt\nplt.plot([1, 2]);")
    assert [text[:7] for text in cell.displays()] == ["<Figure"]
    assert cell.displays("image/png")[0].startswith("iVBOR")


def test_a_death_is_told_and_frees_the_other_ranks(kernel):
    error = kernel.fail("""%%ray --gpus 2
if os.environ["RANK"] == "1":
    os.kill(os.getpid(), 9)
time.sleep(600)""")
    assert re.search("Rank 1 died.*SIGKILL.*variables have gone", error, re.S)
    until(lambda: kernel.value("is_idle()"))

    kernel.run("%%ray --gpus 2")
    kernel.run("%%ray\npid = os.getpid()")
    kernel.run("os.kill(raylab.fetch('pid', rank=1), 9)")
    until(lambda: kernel.value("is_idle()"))
    assert re.search("Rank 1 died.*variables have gone", kernel.fail("%%ray\npid"), re.S)
