"""What `%%ray` must do on every kind of cluster."""

from ..waiting import until


def check_rank_cells(kernel, size="--gpus 2"):
    kernel.run("import os, time, raylab_ext as raylab\nstart = 10")
    # On a busy machine, one rank could otherwise be too late for its line to be merged.
    kernel.run("from raylab_ext.scheduling.cells import printing\nprinting.PATIENCE += 600")
    first = kernel.run(f"%%ray {size}\nmine = start + int(os.environ['RANK'])\nprint('hello')")
    assert [line for line in first.printed.splitlines() if "hello" in line] == ["[ranks 0-1] hello"]
    until(lambda: [holder["form"] for holder in first.shown["held"]] == ["ranks"])
    loop = kernel.begin("%%ray\nprint('looping')\nwhile True:\n    time.sleep(0.01)")
    until(lambda: "[ranks 0-1] looping" in loop.printed)
    kernel.interrupt()
    assert "on both ranks. Their variables are kept." in loop.error
    assert "Rank 1 of 2 failed" in kernel.fail("%%ray\nassert mine == 10")
    assert kernel.value("raylab.fetch('mine')") == [10, 11]
    kernel.run("%ray_release\nprinting.PATIENCE -= 600")
    until(lambda: not first.shown["held"])
