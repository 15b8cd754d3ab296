"""The poller and its subscribers, with a stand-in provider."""

import asyncio

import pytest

from raylab_ext import RayLabError
from raylab_ext.link.messages import ListPlacementGroups
from raylab_ext.profiles.plan import Settings
from raylab_ext.service.cluster_services import ServiceOptions
from raylab_ext.service.idle_stop import IdleStop
from tests.support.provider import (
    StandInKernel,
    actor_row,
    driver_row,
    eventually,
    group_row,
)

pytestmark = pytest.mark.anyio

JOB = {"type": "SUBMISSION", "submission_id": "j", "job_id": "02", "status": "RUNNING"}
JOB |= {
    "metadata": {},
    "driver_node_id": "n",
    "entrypoint": "python a.py",
    "message": "",
    "start_time": 1,
    "end_time": None,
}


async def started(service, profile="small"):
    cluster, _ = await service.manager.obtain(Settings(profile=profile))
    return cluster, cluster.provider.dashboard


async def after_polls(cluster, count):
    """Wait for that many full polls, unless the cluster stops first."""
    polls = []
    cluster.services.poller.subscribe_every(0.01, polls.append)
    await eventually(lambda: len(polls) >= count or not cluster.is_live)


async def test_subscribers_share_one_poller_which_rests_without_them(service):
    cluster, dashboard = await started(service)
    poller, first, second = cluster.services.poller, [], []
    await service.manager.obtain(Settings())
    assert not dashboard.requests
    poller.subscribe_every(0.01, first.append)
    poller.subscribe_every(0.01, second.append)
    await eventually(lambda: len(second) >= 3)
    assert first == second
    assert dashboard.requests["actors"] <= len(first) + 1


async def test_a_failed_poll_is_shown_only_while_polling_would_clear_it(service):
    cluster, dashboard = await started(service)
    dashboard.error = RayLabError("dashboard_unavailable", "No answer.")
    with service.overview.panel():
        await eventually(lambda: cluster.record.error)
        assert not cluster.record.work_is_known
    assert cluster.record.error is None
    dashboard.error = None
    with service.overview.panel():
        await eventually(lambda: cluster.record.work_is_known)
        assert cluster.record.error is None


async def test_live_actors_and_groups_are_found_behind_more_dead_ones_than_ray_lists(service):
    cluster, dashboard = await started(service)
    live = [group_row("placed"), group_row("pending", state="PENDING")]
    dashboard.tables["placement_groups"] = [group_row("old", state="REMOVED")] * 100 + live
    dashboard.tables["actors"] = [actor_row("old", state="DEAD")] * 100
    dashboard.tables["actors"] += [actor_row("alive"), actor_row("new", state="PENDING_CREATION")]
    services = cluster.services
    await services.poller.refresh(is_full=True)
    assert services.reader.snapshot.actors.keys() == {"alive", "new"}
    assert not cluster.record.work_is_known

    kernel = await StandInKernel(service, "a.ipynb").connect()

    async def read_groups(_):
        return live

    kernel.peer.handle(ListPlacementGroups, read_groups)
    await kernel.join()
    await services.poller.refresh(is_full=True)
    assert services.reader.snapshot.placement_groups.keys() == {"placed", "pending"}
    assert cluster.record.work_is_known


@pytest.mark.parametrize(
    "work", ["actor", "group", "job", "script", "attaching kernel", "cut list", "no answer"]
)
async def test_the_idle_stop_waits_for_work_and_for_certainty(start_service, monkeypatch, work):
    service = start_service(idle_timeout=0.02)
    monkeypatch.setattr("raylab_ext.service.idle_stop._SHORTEST_INTERVAL", 0.01)
    cluster, dashboard = await started(service)
    tables = {
        "actor": {"actors": [actor_row("a")]},
        "group": {"placement_groups": [group_row("g")]},
        "cut list": {"placement_groups": [group_row("old", state="REMOVED")] * 101},
    }
    dashboard.tables |= tables.get(work, {})
    dashboard.jobs = {"job": [JOB], "script": [driver_row("02", "python a.py")]}.get(work, [])
    dashboard.error = RayLabError("dashboard_unavailable", "") if work == "no answer" else None
    kernel = await StandInKernel(service, "a.ipynb").connect()
    if work == "attaching kernel":
        await kernel.join(attach=False)
    await after_polls(cluster, 10)
    assert cluster.is_live

    dashboard.tables, dashboard.jobs = {kind: [] for kind in dashboard.tables}, []
    dashboard.error = None
    kernel.peer.close()
    await cluster.released
    assert "without work" in cluster.stop_reason


def test_a_slow_poll_is_not_taken_for_idle_time():
    now, stops = 0, []
    idle_stop = IdleStop(3, lambda: stops.append(now), lambda: now)
    idle_stop.note_poll(0, is_idle=False)
    now = 10  # The work may have ended at any moment of this poll.
    idle_stop.note_poll(0.5, is_idle=True)
    now = 14  # This poll's answers may be from the moment that it began.
    idle_stop.note_poll(10.5, is_idle=True)
    assert stops == []
    idle_stop.note_use()
    now = 18  # This poll began before that use.
    idle_stop.note_poll(13.5, is_idle=True)
    idle_stop.note_poll(18, is_idle=True)
    now = 21
    idle_stop.note_poll(21, is_idle=True)
    assert stops == [21]


@pytest.mark.parametrize(
    ("profile", "actors", "jobs", "is_activity"),
    [
        ("small", [], [JOB], True),
        ("small", [], [driver_row("02", "python a.py")], True),
        ("small", [actor_row("r", class_name="ServeReplica:app:M", is_detached=True)], [], True),
        ("small", [actor_row("idle", is_detached=True)], [], False),
        ("team", [], [JOB, driver_row("03", "python a.py")], False),
    ],
    ids=["a job", "a script", "Serve", "an idle actor", "what outlives the server"],
)
async def test_running_work_counts_as_activity(start_service, profile, actors, jobs, is_activity):
    noted = []
    options = ServiceOptions(on_running_work=lambda: noted.append(1), activity_interval=0.01)
    service = start_service(options=options)
    cluster, dashboard = await started(service, profile)
    dashboard.tables["actors"], dashboard.jobs = actors, jobs
    noted.clear()
    await after_polls(cluster, 3)
    assert (bool(noted), service.has_running_work) == (is_activity, is_activity)


@pytest.mark.parametrize("profile", ["small", "team"])
async def test_other_work_lists_what_a_stop_or_a_disconnection_would_end(service, kernels, profile):
    await kernels[0].join(profile)
    cluster, dashboard = await started(service, profile)
    replica = {"class_name": "ServeReplica:chat:Model", "is_detached": True, "gpus": 0.5}
    dashboard.tables["actors"] = [
        actor_row("replica 1", **replica),
        actor_row("replica 2", **replica),
        actor_row("proxy", class_name="ProxyActor", is_detached=True, ray_namespace="serve"),
        actor_row("made by a task", gpus=1),
        actor_row("the script's", job_id="03", gpus=1, placement_group_id="g"),
        actor_row("the job's", job_id="02"),
        actor_row("left", job_id="09", is_detached=True, name="cache"),
    ]
    dashboard.tables["placement_groups"] = [group_row("g", job_id="03", gpus=1)]
    dashboard.jobs = [JOB, driver_row("01", "ipykernel"), driver_row("03", "python train.py")]
    await cluster.services.poller.refresh(is_full=True)
    found = [work.model_dump(exclude_defaults=True) for work in cluster.record.other_work]
    notebook = {"kind": "notebook", "name": "a.ipynb", "actors": 1, "gpus": 1}
    everything = [
        {
            "kind": "script",
            "name": "python train.py",
            "actors": 1,
            "placement_groups": 1,
            "gpus": 1,
        },
        {"kind": "serve_application", "name": "chat", "actors": 2, "gpus": 1},
        notebook,
        {"kind": "detached", "name": "cache", "actors": 1},
    ]
    assert found == (everything if profile == "small" else [notebook])


async def test_a_poll_ends_if_it_is_cancelled_just_as_one_of_its_requests_fails(service):
    cluster, dashboard = await started(service)
    poller = cluster.services.poller
    await eventually(lambda: poller.has_answered)  # The first poll is for the GPUs' readings.

    async def list_rows(kind, **_):
        if kind != "actors":
            await asyncio.Event().wait()
        asyncio.get_running_loop().call_soon(poll.cancel)
        raise RayLabError("dashboard_unavailable", "No answer.")

    dashboard.list_rows = list_rows
    poll = asyncio.create_task(poller.refresh(is_full=True))
    await asyncio.wait([poll])
    assert (poll.cancelled(), poller.problem) == (True, None)
