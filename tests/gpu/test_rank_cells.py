"""`%%ray` with NCCL. One GPU gives one rank, so no collective here waits for a peer."""

import re

from tests.support.waiting import until

START = """%%ray --gpus 1
import torch.distributed as dist
dist.init_process_group("nccl")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(256, 256).cuda())
optimizer = torch.optim.AdamW(model.parameters())
def train_step():
    model(torch.randn(32, 256, device="cuda")).pow(2).mean().backward()
    optimizer.step()
    optimizer.zero_grad()
"""


def test_loops_stop_and_the_model_stays_on_its_gpu(kernel):
    kernel.run("import raylab_ext as raylab")
    kernel.run(START)
    for work in ("train_step()", "dist.all_reduce(torch.ones(8, device='cuda'))") * 5:
        loop = kernel.begin(f"%%ray\nfor n in range(10**9):\n    {work}\n    n or print('begun')")
        until(lambda loop=loop: "begun" in loop.printed)
        kernel.interrupt()
        assert re.match("Stopped .* Its variables are kept", loop.error)
    assert "ZeroDivisionError" in kernel.fail("%%ray\ntrain_step()\n1 / 0")
    assert kernel.run("%%ray\ntrain_step()\nmodel.module.weight.device.type").result == "'cuda'"
    assert kernel.value("raylab.fetch('model.module', rank=0).weight.device.type") == "cpu"
    kernel.run("%ray_release")
    assert kernel.value("ray.get(ray.remote(num_gpus=1)(lambda: 1).remote())") == 1
