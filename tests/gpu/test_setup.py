"""A loaded worker keeps its memory on a real GPU, and has given it back before the next task."""

import pytest

DEFINE = """
import raylab_ext as raylab

def fill():
    return torch.ones(int(0.6 * torch.cuda.mem_get_info()[1]), dtype=torch.uint8, device="cuda")

@raylab.remote(num_gpus=1, setup=fill)
def read(weights, index=0):
    return os.getpid(), weights[torch.tensor([index], device="cuda")].item()

@ray.remote(num_gpus=1, max_retries=0)
def fill_again():
    return fill()[0].item()
"""


@pytest.fixture(scope="module")
def kernel(kernel):
    kernel.run(DEFINE)
    yield kernel
    assert kernel.value("ray.get(fill_again.remote())") == 1


def test_the_next_task_finds_the_memory_free(kernel):
    for _ in range(3):
        first = kernel.value("ray.get(read.remote())")
        assert kernel.value("ray.get(read.remote())") == first
        assert kernel.value("ray.get(fill_again.remote())") == 1


def test_a_worker_is_replaced_after_a_device_side_assert(kernel):
    pid, _ = kernel.value("ray.get(read.remote())")
    assert "device-side assert" in kernel.fail("ray.get(read.remote(2**50))")
    new_pid, value = kernel.value("ray.get(read.remote())")
    assert (new_pid != pid, value) == (True, 1)
