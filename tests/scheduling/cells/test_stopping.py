"""Interrupts, Cancel, and collectives that some ranks never enter."""

import re

import pytest

from tests.support.waiting import until

from .conftest import JOIN, in_ranks

LOOPS = {
    "DDP": """
for turn in range(10**9):
    train_step()
    begun()
""",
    "collectives": """
while True:
    dist.all_reduce(torch.ones(2))
    dist.barrier()
    turn += 1
    begun()
""",
    "Trainer": """
import transformers
class Begun(transformers.TrainerCallback):
    def on_step_end(self, args, state, control, **_):
        global turn
        turn = state.global_step
        begun()
class Squares(torch.nn.Linear):
    def forward(self, x):
        return {"loss": super().forward(x).pow(2).mean()}
checked = globals().get("checked") or Squares(8, 8)
arguments = transformers.TrainingArguments(
    "trainer", max_steps=10**9, use_cpu=True, save_strategy="no", logging_strategy="no",
    disable_tqdm=True, report_to=[],
)
rows = [{"x": torch.randn(8)} for _ in range(256)]
transformers.Trainer(checked, arguments, train_dataset=rows, callbacks=[Begun]).train()
""",
    "Lightning": """
import lightning
class Squares(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(8, 8)
    def training_step(self, batch):
        return self.layer(batch).pow(2).mean()
    def on_train_batch_end(self, *_):
        global turn
        turn = self.global_step
        begun()
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.001)
checked = globals().get("checked") or Squares()
lightning.Trainer(
    accelerator="cpu", devices=2, strategy="ddp", max_epochs=-1, barebones=True
).fit(checked, torch.utils.data.DataLoader(torch.randn(256, 8), batch_size=4))
""",
}
BEGUN = """
def begun():
    if turn > 1 and dist.get_rank() == 0:
        Path("begun").touch()
"""


def stop_a_loop(kernel, loop, how):
    (begun := kernel.directory / "begun").unlink(missing_ok=True)
    cell = kernel.begin(f"%%ray\nturn = 0\n{LOOPS[loop]}")
    until(lambda: begun.exists() or (kernel.drain(), cell.has_ended)[1])
    if how == "Cancel":
        cell.until_counts(running=1)
        cell.cancel()
    else:
        kernel.interrupt()
    assert re.fullmatch("Stopped .* on both ranks. Their variables are kept.", cell.error)
    assert "broke off" not in cell.printed
    first, second = in_ranks(kernel, "turn, optimizer.param_groups[0]['params'][0].grad is None")
    assert first == second == (first[0], True)
    check = "%%ray\ntrain_step()\nagrees(model) and agrees(globals().get('checked', model))"
    assert kernel.run(check).result == "True"
    return cell, first[0]


def test_ranks_stop_together_and_mistakes_keep_the_model(kernel):
    kernel.run(f"%%ray --cpus 2{JOIN}{BEGUN}")
    cell, turn = stop_a_loop(kernel, "DDP", "Cancel")
    assert f"Stopped after step {turn + 1:,} on" in cell.error
    cell.until_counts(cancelled=1)
    stop_a_loop(kernel, "collectives", "interrupt")

    asleep = kernel.begin("%%ray\ndist.barrier()\nprint('asleep')\ntime.sleep(600)")
    until(lambda: "asleep" in asleep.printed)
    kernel.interrupt()
    assert re.match(r"Stopped at cell \[\d+\], line 4 on both ranks", asleep.error)

    kernel.run("%%ray\npair = dist.new_group([0, 1])")
    failed = kernel.begin("%%ray\nassert dist.get_rank() == 0\ntrain_step()")
    assert "Rank 1 of 2 failed" in failed.error
    assert failed.error.count("Traceback") == 1
    until(lambda: [rank["state"] for rank in failed.shown["ranks"]] == ["cancelled", "failed"])
    assert re.search(
        r"Rank 0 waited in backward at cell \[\d+\], line 10. Rank 1 left", failed.printed
    )
    check = "%%ray\noptimizer.zero_grad(); train_step(); dist.barrier(pair)\nagrees(model)"
    assert kernel.run(check).result == "True"

    # A notebook's optimizer goes on working with the model that was sent before it.
    kernel.run(
        "import torch\nlayer = torch.nn.Linear(1, 1)\nsgd = torch.optim.SGD(layer.parameters(), 1)"
    )
    kernel.run("%%ray\nloss = layer(torch.ones(1)).sum()\nloss.backward()")
    kernel.run("%%ray\nsgd.step()")
    assert kernel.value("round((layer.bias - raylab.fetch('layer', rank=1).bias).item(), 4)") == 1
    assert kernel.value("[loss.requires_grad for loss in raylab.fetch('loss')]") == [False] * 2


@pytest.mark.soak
@pytest.mark.timeout(900)
@pytest.mark.parametrize("loop", LOOPS)
def test_fifty_stops_in_a_row(kernel, loop):
    kernel.run(f"%%ray --cpus 2{JOIN}{BEGUN}")
    for _ in range(50):
        stop_a_loop(kernel, loop, "interrupt")


@pytest.mark.soak
def test_other_ways_to_wait_in_vain(kernel):
    kernel.run(f"%%ray --cpus 3{JOIN}")
    check = "%%ray\ntrain_step()\nagrees(model)"
    for call, name in (("dist.barrier()", "barrier"), ("dist.recv(torch.ones(1), 0)", "recv")):
        error = kernel.fail(f"%%ray --rank 1\n{call}")
        assert re.search(rf"Rank 1 waited in {name} at cell .*line 2. Ranks 0, 2 left", error)
        assert kernel.run(check).result == "True"
    error = kernel.fail("%%ray --rank 2\nwork = dist.all_reduce(torch.ones(1), async_op=True)")
    assert "Rank 2 left a collective unanswered" in error
    assert kernel.run(check).result == "True"

    # Messages between two ranks, and a rank that is only late, are no mistakes.
    late = kernel.begin("""%%ray
if dist.get_rank() < 2:
    (dist.recv if dist.get_rank() else dist.send)(torch.ones(1), 1 - dist.get_rank())""")
    assert (late.error, late.printed) == ("", "")
    late = kernel.begin("%%ray\nif dist.get_rank() == 2:\n    gate('late-rank')\ndist.barrier()")
    until(lambda: re.search("Ranks 0-1 waited in barrier.* Rank 2 was still at cell", late.printed))
    kernel.open_gate("late-rank")
    assert late.error == ""

    stuck = kernel.begin("%%ray\nif dist.get_rank() == 2:\n    gate('never')\ndist.barrier()")
    until(lambda: "waited in barrier" in stuck.printed)
    kernel.interrupt()
    assert "variables are kept" in stuck.error
    assert kernel.run(check).result == "True"


@pytest.mark.soak
def test_code_that_cannot_be_stopped_ends_only_on_release(kernel):
    kernel.run("%%ray --cpus 2\nimport torch.distributed as dist\nkept = 1")
    alone = kernel.begin("%%ray --rank 0\ndist.init_process_group('gloo')")
    until(lambda: "Rank 0 waited in init_process_group" in alone.printed)
    kernel.interrupt()
    until(lambda: "Interrupt again" in alone.printed)
    kernel.interrupt()
    assert "can't stop rank 0" in alone.error
    assert "%ray_release ends the ranks" in kernel.fail("%%ray\nkept")


@pytest.mark.soak
def test_fsdp_and_accelerate(kernel):
    kernel.run(f"""%%ray --cpus 2{JOIN}
from accelerate import Accelerator
from torch.distributed.fsdp import fully_shard
from torch.distributed.device_mesh import init_device_mesh
mesh = init_device_mesh("cpu", (2,))
sharded = torch.nn.Sequential(*(torch.nn.Linear(8, 8) for _ in range(3)))
for part in (*sharded, sharded):
    fully_shard(part, mesh=mesh)
sharded_optimizer = torch.optim.AdamW(sharded.parameters())
accelerator = Accelerator(cpu=True)
layer = torch.nn.Linear(8, 8)
layer, layer_optimizer = accelerator.prepare(layer, torch.optim.AdamW(layer.parameters()))
def both_steps():
    sharded(torch.randn(4, 8)).pow(2).mean().backward()
    sharded_optimizer.step(), sharded_optimizer.zero_grad()
    accelerator.backward(layer(torch.randn(4, 8)).pow(2).mean())
    layer_optimizer.step(), layer_optimizer.zero_grad()
""")
    check = "%%ray\nboth_steps()\nwhole = sharded[0].weight.full_tensor()\nagrees(layer)"
    for _ in range(5):
        cell = kernel.begin(
            "%%ray\nfor turn in range(10**9):\n    both_steps()\n    turn or print('on')"
        )
        until(lambda cell=cell: "on" in cell.printed)
        kernel.interrupt()
        assert re.match("Stopped after step .* on both ranks", cell.error)
        assert kernel.run(check).result == "True"
    assert "Rank 0 waited in barrier" in kernel.fail("%%ray --rank 0\ndist.barrier()")
    assert kernel.run(check).result == "True"
    assert kernel.value("(lambda pair: pair[0].equal(pair[1]))(raylab.fetch('whole'))")
    assert "full_tensor()" in kernel.fail("raylab.fetch('sharded.state_dict()')")


def test_cancel_keeps_a_group_of_actors_and_a_typo_does_not(kernel):
    kernel.run("""
@raylab.distributed(gpus=3)
class Counter:
    turns = 0
    def loop(self):
        while True:
            self.turns += 1
            Path(f"looping-{os.environ['RANK']}").touch()
            time.sleep(0.01)
    def read(self):
        return self.turns > 0
group = Counter.remote()
""")
    cell = kernel.run("ref = group.loop.remote()")
    until(lambda: len(list(kernel.directory.glob("looping-*"))) == 3)
    cell.until_counts(running=1)
    assert cell.cancel()["actors"]
    cell.until_counts(cancelled=1)
    assert "TaskCancelledError" in kernel.fail("ray.get(ref)")
    assert kernel.value("ray.get(group.read.remote())") == [True] * 3
    kernel.run("ref = group.loop.remote()").until_counts(running=1)
    assert kernel.value("ray.cancel(ref); ray.get(group.read.remote())") == [True] * 3

    assert "no public method 'modle'" in kernel.fail("group.modle")
    assert kernel.value("group = Counter.remote(); ray.get(group.read.remote())") == [False] * 3
    kernel.run("del group")
