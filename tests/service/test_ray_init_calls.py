"""Which cluster a plain `ray.init()` gets, with a stand-in provider."""

import pytest

from raylab_ext import RayLabError
from raylab_ext.hardware.machine import Gpu, Limit, Machine
from raylab_ext.kernel.served_init import dashboard_candidates
from raylab_ext.profiles.config import Overrides
from raylab_ext.profiles.plan import Settings, make_plan
from raylab_ext.records.environ import cluster_settings_that_differ
from raylab_ext.records.wire import Selection
from tests.support.provider import actor_row, eventually

pytestmark = pytest.mark.anyio


def running(service):
    return {cluster.id for cluster in service.manager.clusters if cluster.is_live}


async def test_it_joins_the_cluster_that_the_panel_shows_which_outlives_it(service, kernels):
    for profile, cluster_id in (("large", "own"), ("team", "theirs")):
        shown, _ = await service.manager.obtain(Settings(profile=profile))
        assert (await kernels[0].ray_init()).lifetime_id == shown.lifetime_id
        await kernels[0].shut_down()
        assert cluster_id in running(service)


async def test_a_cluster_that_only_ray_init_asked_for_ends_with_its_last_notebook(service, kernels):
    a, b = kernels
    assert (await a.ray_init()).lifetime_id == (await b.ray_init()).lifetime_id
    await a.shut_down()
    assert running(service) == {"own"}
    b.peer.close()
    await eventually(lambda: not running(service))

    await a.ray_init()
    await service.manager.obtain(Settings())
    await a.shut_down()
    assert running(service) == {"own"}


async def test_it_goes_to_a_remote_cluster_only_if_that_was_chosen(service, kernels):
    a, b = kernels
    await service.manager.obtain(Settings(profile="team"), requester="job")
    assert (await a.ray_init()).id == "own"
    service.select(Selection(profile="team"))
    assert (await b.ray_init()).id == "theirs"


async def test_what_another_notebook_once_named_is_not_started_again(service, kernels):
    await kernels[0].join("team")
    await kernels[0].shut_down_cluster()
    assert (await kernels[1].ray_init()).profile == "small"


@pytest.mark.parametrize("use", ["a notebook", "a detached actor", None])
async def test_a_shape_replaces_a_cluster_only_if_that_is_unused(service, kernels, use):
    a, b = kernels
    first, _ = await service.manager.obtain(Settings(profile="small"))
    if use == "a notebook":
        await a.join()
    elif use:
        first.provider.dashboard.tables["actors"] = [actor_row("a", is_detached=True)]
    shaped = await b.ray_init(num_cpus=4)
    assert (shaped.id, shaped.private, first.is_live) == (
        ("own-2", True, True) if use else ("own", False, False)
    )
    assert ["shares this machine's GPUs" in note for note in b.notes] == ([True] if use else [])
    assert service.manager.current_id == "own"
    assert (await b.join()).lifetime_id == shaped.lifetime_id


async def test_the_same_shape_is_shared_and_a_cluster_of_its_own_is_not(service, kernels):
    a, b = kernels
    assert (await a.ray_init(num_cpus=4)).id == (await b.ray_init(num_cpus=4)).id == "own"
    for kernel in kernels:
        await kernel.shut_down()
    assert ((await a.ray_init("own")).id, (await b.ray_init()).id) == ("own-2", "own")


async def test_an_address_finds_only_a_cluster_that_has_it(service, kernels):
    with pytest.raises(RayLabError, match="no such cluster"):
        await kernels[0].ray_init("running")
    await service.manager.obtain(Settings(profile="small"))
    with pytest.raises(RayLabError, match="no such cluster"):
        await kernels[0].ray_init("running", address="elsewhere:6379")
    assert (await kernels[0].ray_init("running", address="head:6379")).id == "own"
    assert (await kernels[1].ray_init("running")).id == "own"


@pytest.mark.parametrize(
    ("models", "num_gpus", "real", "made_up"),
    [(["A10", "T4"], None, 2, 0), (["A10", "A10"], 1, 1, 0), (["A10"], 3, 1, 2), ([], 2, 0, 2)],
)
def test_a_shape_is_one_node_with_the_gpus_that_ray_would_count(models, num_gpus, real, made_up):
    gpus = tuple(Gpu(n, f"GPU-{n}", f"GPU-{n}", model, None) for n, model in enumerate(models))
    machine = Machine(Limit(1), Limit(2**34), installed=gpus, gpus=gpus)
    settings = Settings(profile="auto", like_ray=True, overrides=Overrides(num_gpus=num_gpus))
    plan = make_plan(settings, machine, {})
    (node,) = plan.nodes
    assert [bool(device.uuid) for device in node.devices] == [True] * real + [False] * made_up
    assert (node.cpus, node.gpu_type, plan.simulated) == (1, next(iter(models), None), not models)


@pytest.mark.parametrize(
    ("address", "reported", "urls"),
    [
        ("ray://head", "127.0.0.1:8266", ["http://head:8266"]),
        ("head:6379", "10.0.0.5:8265", ["http://head:8265", "http://10.0.0.5:8265"]),
        ("localhost:6379", "127.0.0.1:8265", ["http://localhost:8265", "http://127.0.0.1:8265"]),
        ("head:6379", "", ["http://head:8265"]),
    ],
)
def test_another_machines_loopback_is_not_taken_for_this_ones(address, reported, urls):
    assert dashboard_candidates(address, reported) == urls


def test_settings_that_a_running_cluster_does_not_follow_are_named():
    kernel = {"RAY_memory_monitor_refresh_ms": "0", "RAY_OBJECT_STORE_ALLOW_SLOW_STORAGE": "1"}
    others = {"RAY_DEDUP_LOGS": "0", "RAY_task_retry_delay_ms": "5", "PATH": "/"}
    differing = cluster_settings_that_differ(kernel | others, {"RAY_task_retry_delay_ms": "5"})
    assert set(differing) == kernel.keys()
