"""Starting, joining, moving between and stopping clusters, with a stand-in provider."""

import asyncio

import pytest

from raylab_ext import RayLabError
from raylab_ext.clusters.provider import Health
from raylab_ext.link.messages import ReportWork
from raylab_ext.profiles.plan import Settings
from raylab_ext.records.wire import Counts, Selection
from raylab_ext.records.work import Demand, GroupReport, Report, RunReport
from raylab_ext.service import managed_cluster
from tests.support.provider import OwnProvider, StandInKernel, actor_row, eventually

pytestmark = pytest.mark.anyio


def states(service):
    return {cluster.id: cluster.record.state for cluster in service.manager.clusters}


@pytest.fixture
def held_start(monkeypatch):
    """Makes providers wait in `start`."""
    start = OwnProvider.start

    async def held(provider, callbacks):
        provider.may_start.clear()
        await start(provider, callbacks)

    monkeypatch.setattr(OwnProvider, "start", held)


async def test_requests_at_the_same_time_share_one_start(service):
    results = await asyncio.gather(*(service.manager.obtain(Settings()) for _ in range(3)))
    assert [is_new for _, is_new in results] == [True, False, False]
    assert {cluster for cluster, _ in results} == set(service.manager.clusters)
    assert results[0][0].provider.steps == ["start"]


async def test_a_request_without_a_profile_takes_its_own_the_latest_or_the_pick(service, kernels):
    a, b = kernels
    service.select(Selection(profile="large"))
    assert (await a.join()).profile == "large"
    await b.join("team")
    assert (await a.join()).profile == "large"
    assert (await service.manager.obtain(Settings()))[0].id == "theirs"


async def test_a_bare_request_and_the_panel_follow_the_last_choice(service, kernels):
    def shown():
        update = service.overview.snapshot()
        return update.current, update.selection.profile

    await kernels[0].join("large")
    await service.manager.obtain(Settings(profile="team"), requester="job")
    assert shown() == ("own", "large")
    service.select(Selection(profile="team"))
    assert shown() == ("theirs", "team")
    assert (await kernels[1].join()).profile == "team"
    service.select(Selection(profile="small"))
    assert (await service.manager.obtain(Settings()))[0].record.profile == "large"

    await kernels[0].join("large", restart=True)
    for cluster_id in ("own", "theirs"):
        await service.manager.stop(cluster_id, "")
    assert shown() == ("own", "large")


async def test_other_settings_conflict_and_a_restart_replaces(service, kernels):
    a, b = kernels
    first = await a.join("small")
    with pytest.raises(RayLabError, match=r"(?s)The size differs.*a\.ipynb.*large --restart"):
        await b.join("large")
    with pytest.raises(RayLabError, match="can't supply"):
        await b.join("impossible", restart=True)
    assert a.reasons == []
    second = await b.join("large", restart=True)
    assert a.reasons == ["The cluster was restarted."]
    assert (second.id, second.attached) == (first.id, ["b.ipynb"])
    assert second.lifetime_id != first.lifetime_id


async def test_a_start_ends_only_when_all_who_wait_have_given_up(service, held_start):
    waiting = [asyncio.create_task(service.manager.obtain(Settings())) for _ in range(2)]
    await eventually(lambda: states(service) == {"own": "starting"})
    cluster = service.manager.get("own")
    await eventually(lambda: cluster.provider.steps)
    waiting[0].cancel()
    await asyncio.wait(waiting[:1])
    assert cluster.is_starting
    waiting[1].cancel()
    await cluster.released
    assert (states(service), cluster.provider.steps) == ({}, ["start", "prepare_to_stop", "stop"])


async def test_a_stop_during_the_start_tells_those_who_wait(service, held_start):
    waiting = asyncio.create_task(service.manager.obtain(Settings()))
    await eventually(lambda: states(service))
    await service.manager.stop("own", "Someone pressed Stop.")
    with pytest.raises(RayLabError, match="Someone pressed Stop"):
        await waiting


async def test_a_problem_passes_and_a_failure_stays_until_it_is_dismissed(service, kernels):
    await kernels[0].join("small")
    cluster = service.manager.get("own")
    cluster.provider.become(Health(RayLabError("down", "No answer."), takes_work=False))
    await eventually(lambda: states(service) == {"own": "failed"})
    with pytest.raises(RayLabError, match="No answer"):
        await kernels[1].join()
    cluster.provider.become(Health())
    await eventually(lambda: states(service) == {"own": "running"})
    assert kernels[0].reasons == []

    cluster.provider.become(RayLabError("cluster_failed", "The GCS died."))
    await cluster.released
    assert (cluster.record.error.message, kernels[0].reasons) == (
        "The GCS died.",
        ["The GCS died."],
    )
    assert states(service) == {"own": "failed"}
    await service.manager.stop("own", "")
    assert states(service) == {}


async def test_a_cluster_that_was_replaced_behind_its_address_has_a_new_lifetime(service, kernels):
    before = await kernels[0].join("team")
    cluster = service.manager.get("theirs")
    cluster.provider.facts.session = "another"
    cluster.provider.become(Health())
    await eventually(lambda: kernels[0].reasons == ["The cluster theirs was restarted."])
    assert cluster.record.lifetime_id != before.lifetime_id


@pytest.mark.parametrize("ending", ["leaves", "dies"])
async def test_a_stop_ends_the_work_and_waits_for_a_busy_kernel(
    service, kernels, monkeypatch, ending
):
    monkeypatch.setattr(managed_cluster, "DETACH_TIMEOUT", 0.01)
    busy, other = kernels
    await busy.join("small")
    cluster = service.manager.get("own")
    busy.is_free.clear()
    await service.manager.stop("own", "Stopped.")
    assert states(service) == {}
    await other.join("large")
    assert cluster.provider.steps == ["start", "prepare_to_stop", "end_work"]
    if ending == "leaves":
        busy.is_free.set()
    else:
        busy.peer.close()
    await cluster.released
    assert cluster.provider.steps[-1] == "stop"
    assert states(service) == {"own": "running"}


async def test_shutting_down_twice_stops_no_other_cluster(service, kernels):
    a, b = kernels
    await b.join("small")
    await a.join("team")
    assert await a.shut_down_cluster() == []
    assert await a.shut_down_cluster() == ["small"]
    assert (states(service), b.reasons) == ({"own": "running"}, [])


async def test_shutting_down_spares_a_cluster_that_replaced_the_kernels_own(service, kernels):
    a, b = kernels
    await a.join("small")
    await b.join("small", restart=True)
    assert await a.shut_down_cluster() == ["small"]
    assert b.reasons == []


async def test_a_restarted_kernel_can_stop_the_cluster_that_it_had(service, kernels):
    await kernels[0].join("small")
    kernels[0].peer.close()
    restarted = await StandInKernel(service, kernels[0].name).connect()
    restarted.attachment_id = None
    await restarted.shut_down_cluster()
    assert states(service) == {}


@pytest.mark.parametrize("origin", ["another cluster", "a plain ray.init"])
async def test_moving_a_kernel_ends_nobody_elses_work(service, kernels, origin):
    mover, other = kernels
    local = await other.join("small")
    options = {"restart": True, "has_own_ray": origin == "a plain ray.init"}
    if origin == "another cluster":
        await mover.join("team")
        with pytest.raises(RayLabError, match="add --restart"):
            await mover.join("small")
    with pytest.raises(RayLabError, match="in use, so nothing was changed"):
        await mover.join("large", **options)
    assert mover.reasons == []
    moved = await mover.join("small", **options)
    assert (moved.lifetime_id, moved.attached) == (local.lifetime_id, ["b.ipynb", "a.ipynb"])
    assert other.reasons == []


async def test_a_move_replaces_a_cluster_only_if_that_has_no_work(service, kernels):
    local, _ = await service.manager.obtain(Settings(profile="small"))
    await kernels[0].join("team")
    local.provider.dashboard.tables["actors"] = [actor_row("a", is_detached=True)]
    with pytest.raises(RayLabError, match="in use"):
        await kernels[0].join("large", restart=True)
    local.provider.dashboard.tables["actors"] = []
    assert (await kernels[0].join("large", restart=True)).profile == "large"


async def test_lost_work_is_on_show_from_the_first_moment_of_a_stop(service, kernels, monkeypatch):
    kernel, may_go_on = kernels[0], asyncio.Event()
    monkeypatch.setattr(OwnProvider, "prepare_to_stop", lambda *_: may_go_on.wait())
    await kernel.join()
    group = GroupReport(name="train", demand=Demand(), counts=Counts(running=1))
    times = {"started_at": 0, "ended_at": None, "expected_end": None}
    made = {"groups": [group], "actors": [], "placement_groups": []}
    run = RunReport(id="r", run_id=1, cell_id="c", execution_count=1, **times, **made)
    report = Report(runs=[run], dropped=[], unverified=0)
    await kernel.peer.call(ReportWork(attachment_id=kernel.attachment_id, report=report))

    service.manager.get("own").provider.become(RayLabError("cluster_failed", "The GCS died."))
    await eventually(lambda: states(service) == {"own": "stopping"})
    (cell,) = service.overview.snapshot().cells
    may_go_on.set()
    assert (cell.lost, cell.counts) == ("The GCS died.", Counts(cancelled=1))
