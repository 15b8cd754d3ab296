"""What work costs on other machines: over `ray://`, and on a Slurm node."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from tests.clusters.as_root.sites.network import create_hosts
from tests.clusters.as_root.sites.slurm import SlurmSite
from tests.clusters.as_root.sites.user import User
from tests.support.outside import HOST, OutsideCluster
from tests.support.server import Server

from . import calls
from .common import ANY_GPUS, STOCK_RAY, Row, panel
from .gpu_work import queues

_OVER_CLIENT = {
    "2,000 empty tasks over `ray://`": "ray.get([empty.remote() for _ in range(2000)])",
    "2,000 calls of one actor there": "ray.get([plain.call.remote(n) for n in range(2000)])",
    "300 tasks there, one at a time": "for _ in range(300): ray.get(empty.remote())",
    "20 tasks there with an 8 MB array": "ray.get([takes.remote(array) for _ in range(20)])",
}
_ON_SLURM = {
    "Four tasks that build and run BERT, on a Slurm node": "queue(bert, 4)",
    "5,000 empty tasks there": "ray.get([empty.remote() for _ in range(5000)])",
}


def client(directory: Path) -> Iterator[Row]:
    """Both kernels use one stock cluster."""
    with ExitStack() as stack:
        outside, address = OutsideCluster(directory, {}), f"ray://{HOST}:10001"
        stack.callback(outside.stop)
        profiles = {"team": {"address": address, "token_file": str(outside.token_file)}}
        token = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": outside.token}
        server = stack.enter_context(
            Server(directory / "a", config={"RayLab": {"profiles": profiles}})
        )
        stock = stack.enter_context(Server(directory / "b", config=STOCK_RAY, env=token))
        stack.enter_context(panel(server))
        kernels = [server.kernel(), stock.kernel()]
        kernels[0].run(f"%ray_init team\n{calls.DEFINE}")
        kernels[1].run(f"import ray; ray.init({address!r})\n{calls.DEFINE}")
        yield from calls.take_turns(kernels, _OVER_CLIENT)


def slurm(directory: Path) -> Iterator[Row]:
    """Stock Ray runs on the same cores with no Slurm. Each side has two CPUs and one GPU."""
    with ExitStack() as stack:
        user = User(directory)
        hosts = create_hosts(user.new_directory())
        for host in hosts.values():
            stack.callback(host.stop)
        site = SlurmSite(user.new_directory(), hosts, user)
        stack.callback(site.stop)
        nodes = [{"cpus": 2, "gpus": 1, "gpu_type": "H100", "memory": "7GB"}]
        config = {"RayLab": {"profiles": {"far": {**site.profile, "nodes": nodes}}}}
        home = user.new_directory()
        server = Server(home, config=config, env=site.env, wrapper=user.wrapper(home))
        stock = Server(directory / "stock", config=STOCK_RAY, wrapper=ANY_GPUS)
        kernels = [stack.enter_context(one).kernel() for one in (server, stock)]
        stack.enter_context(panel(server))
        kernels[0].run("%ray_init far")
        kernels[1].run("import ray; ray.init(num_cpus=2, num_gpus=1)")
        for kernel in kernels:
            kernel.run(calls.DEFINE + queues.DEFINE)
        yield from calls.take_turns(kernels, _ON_SLURM)
