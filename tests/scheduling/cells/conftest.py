import pytest

JOIN = """
import torch, torch.distributed as dist
dist.init_process_group("gloo")
torch.manual_seed(0)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 8))
torch.manual_seed(dist.get_rank())
optimizer = torch.optim.SGD(model.parameters(), lr=0.001)

def train_step():
    model(torch.randn(4, 8)).pow(2).mean().backward()
    optimizer.step()
    optimizer.zero_grad()

def agrees(module):
    own = torch.cat([p.detach().flatten() for p in module.parameters()])
    dist.all_gather(everyones := [own.clone() for _ in range(dist.get_world_size())], own)
    return all(torch.equal(own, other) for other in everyones)
"""


@pytest.fixture
def kernel(kernel):
    yield kernel
    kernel.run("%ray_release")


def in_ranks(kernel, code):
    """Each rank's value of an expression."""
    return kernel.value(f"raylab.fetch({code!r})")
