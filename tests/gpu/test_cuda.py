"""CUDA and NCCL work in a warm worker as they do in a cold one."""

import pytest

from raylab_ext.hardware.nvml import sample
from tests.libraries.workloads import parts, workload
from tests.support.waiting import until
from tests.support.workers import WARM_OR_COLD

SETUP = """
from functools import partial
import raylab_ext as raylab

run = partial(run, num_gpus=1)

def is_warm():
    return preloaded("torch")

def fit(wrap=lambda model: model, workers=0):
    torch.manual_seed(0)
    inputs = torch.randn(256, 8)
    rows = torch.utils.data.TensorDataset(inputs, inputs.sum(1, keepdim=True).sin())
    loader = torch.utils.data.DataLoader(rows, 32, num_workers=workers, pin_memory=True)
    model = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1))
    wrapped = wrap(model.cuda())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for inputs, targets in loader:
        optimizer.zero_grad()
        (loss := torch.nn.functional.mse_loss(wrapped(inputs.cuda()), targets.cuda())).backward()
        optimizer.step()
    return loss.item()
"""


@pytest.fixture(scope="module")
def kernel(kernel):
    kernel.run(WARM_OR_COLD + SETUP)
    until(lambda: kernel.value("run(is_warm)"))
    return kernel


def in_both(kernel, function, options=""):
    """What a function returns in a warm worker, having checked that a cold one agrees."""
    kernel.run(f"def marked():\n    return is_warm(), {function}()")
    until(lambda: kernel.value(f"run(is_warm, {options})"))
    warm, cold = (kernel.value(f"run(marked, cold={cold}, {options})") for cold in (False, True))
    assert (warm[0], cold[0]) == (True, False)
    assert warm[1] == cold[1]
    return warm[1]


def test_cuda_starts_in_the_task_and_on_its_own_card(kernel, card):
    kernel.run("""
def describe():
    import ctypes
    status = ctypes.CDLL("libcuda.so.1").cuDeviceGetCount(ctypes.byref(ctypes.c_int()))
    cards = range(torch.cuda.device_count())
    return status, [f"GPU-{torch.cuda.get_device_properties(n).uuid}" for n in cards]
""")
    not_initialized = 3
    assert in_both(kernel, "describe") == (not_initialized, [card.uuid])


def test_a_task_without_a_gpu_and_one_that_hides_its_gpu(kernel):
    kernel.run("""
def hide():
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    import torch
    return torch.cuda.is_available()

def count():
    return torch.cuda.device_count()
""")
    assert in_both(kernel, "hide") is False
    in_both(kernel, "count", "num_gpus=0")


def test_training_with_a_data_loader_that_forks(kernel):
    assert 0 < in_both(kernel, "(lambda: fit(workers=2))") < 1


def test_a_compiled_model(kernel):
    compiled = in_both(kernel, "(lambda: fit(torch.compile))")
    assert compiled == pytest.approx(kernel.value("run(fit)"), rel=1e-3)


def test_each_worker_has_its_own_random_state_on_the_card(kernel):
    draws = kernel.value(
        "[run(lambda: (is_warm(), torch.rand(1, device='cuda').item())) for _ in range(3)]"
    )
    assert len({number for is_warm, number in draws if is_warm}) == 3


def test_one_rank_with_nccl(kernel):
    kernel.run("""
@raylab.distributed(gpus=1)
def rank():
    was_warm = is_warm()
    torch.distributed.init_process_group("nccl")
    loss = fit(torch.nn.parallel.DistributedDataParallel)
    torch.distributed.destroy_process_group()
    return was_warm, loss
""")
    assert kernel.value("ray.get(rank.remote())") == [(True, kernel.value("run(fit, cold=True)"))]


def test_two_ranks_reduce_with_nccl_and_the_late_one_is_named(kernel, server):
    # NCCL refuses two ranks on one card, unless it takes them to be on different hosts.
    cell = kernel.begin("""
from ray import train
from ray.train.torch import TorchTrainer

here = os.getcwd()

def loop():
    rank = train.get_context().get_world_rank()
    os.environ.update(NCCL_HOSTID=f"host{rank}", NCCL_SOCKET_IFNAME="lo")
    assert is_warm() and torch.distributed.get_backend() == "nccl"
    for step in range(2):
        while (rank, step) == (1, 1) and not os.path.exists(f"{here}/go"):
            time.sleep(0.05)
        torch.distributed.all_reduce(total := torch.tensor(rank + 1.0, device="cuda"))
        assert total.item() == 3

scaling = train.ScalingConfig(num_workers=2, use_gpu=True, resources_per_worker={"GPU": 0.5})
config = train.RunConfig(storage_path=f"{here}/runs")
TorchTrainer(loop, scaling_config=scaling, run_config=config).fit()
""")
    try:
        run = workload(cell, "running", lambda run: parts(run, "mark") == [(None,), ("silent",)])
    finally:
        (server.root / "go").touch()
        assert not cell.error
    assert "rank 0 waits for it" in run["parts"][1]["note"]


def test_the_card_is_freed_after_an_error_a_crash_and_a_kill(kernel, card):
    def until_free():
        until(lambda: not sample([card.uuid])[card.uuid].processes)

    assert "CUDA out of memory" in kernel.fail("run(lambda: torch.empty(2**40, device='cuda'))")
    until_free()
    assert "WorkerCrashedError" in kernel.fail("run(lambda: torch.ones(1).cuda() and os._exit(1))")
    until_free()
    pid = kernel.value("""
@ray.remote(num_gpus=1)
class Model:
    def load(self):
        self.weights = torch.ones(2**28, device="cuda")
        return is_warm() and os.getpid()

model = Model.remote()
ray.get(model.load.remote())
""")
    assert [*sample([card.uuid])[card.uuid].processes] == [pid]
    kernel.run("ray.kill(model)")
    until_free()


def test_the_allocator_follows_its_variable_wherever_that_is_set(kernel):
    kernel.run("def backend():\n    return torch.cuda.get_allocator_backend()")
    assert in_both(kernel, "backend") == "native"
    env = "env={'PYTORCH_CUDA_ALLOC_CONF': 'backend:cudaMallocAsync'}"
    assert in_both(kernel, "backend", env) == "cudaMallocAsync"
    kernel.run("""
def choose():
    os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "backend:cudaMallocAsync"
    return __import__("torch").cuda.get_allocator_backend()
""")
    assert kernel.value("run(choose), run(choose, cold=True)") == ("cudaMallocAsync",) * 2
