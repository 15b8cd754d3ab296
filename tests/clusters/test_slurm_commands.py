"""What RayLab asks of Slurm, and how it reads the answers, while its jobs wait."""

import asyncio
import os
import sys
from contextlib import asynccontextmanager

import pytest

from raylab_ext import RayLabError
from raylab_ext.clusters.provider import ClusterCallbacks, ClusterRequest
from raylab_ext.clusters.slurm import provider as slurm_provider
from raylab_ext.clusters.slurm.client import Slurm
from raylab_ext.clusters.slurm.gpu_types import choose_type
from raylab_ext.clusters.slurm.provider import SlurmConfig
from raylab_ext.link.messages import Interpreter
from raylab_ext.profiles.plan import Settings
from raylab_ext.profiles.policy import Policy
from tests.clusters.scripted_slurm import ScriptedSlurm
from tests.support.provider import eventually

pytestmark = pytest.mark.anyio

WHOLE, SLICE = "nvidia_a100-sxm4-80gb", "nvidia_a100_1g.10gb"
FAR = {"sbatch_options": ["--clusters=far"]}
TWO_KINDS = [{"gpus": 8, "gpu_type": "H100"}, {"cpus": 4}]


@pytest.mark.parametrize(
    ("asked", "types", "expected"),
    [
        ("A100", {WHOLE, SLICE}, WHOLE),
        ("A100", {"a100_80gb", "a100_3g", "a100-mig", "t4"}, "a100_80gb"),
        ("A100", {"a100", "a100_80gb"}, "a100"),
        ("A100-80GB", {"nvidia_a100-pcie-40gb", WHOLE}, WHOLE),
        ("A10", {"a100", "nvidia_a10", "a10g"}, "nvidia_a10"),
        ("RTX6000", {"rtx_6000"}, "rtx_6000"),
        ("a100_1g.10gb", {WHOLE, SLICE}, SLICE),
        ("A100", {""}, ""),
        (None, {"t4", "a100"}, ""),
        (None, {WHOLE, SLICE}, WHOLE),
        (None, {SLICE}, ""),
    ],
)
def test_the_type_of_gpu_to_ask_for(asked, types, expected):
    assert choose_type(asked, types) == expected


@pytest.mark.parametrize(
    ("asked", "types", "words"),
    [
        ("A100", {"a100_40gb", "a100_80gb", "t4"}, "It has a100_40gb, a100_80gb[.]"),
        ("A100", {SLICE, "t4"}, f"only MIG slices of A100. It has {SLICE}"),
        ("H100", {WHOLE, "t4"}, f"no GPU of type H100. It has {WHOLE}, t4"),
        (None, {WHOLE, SLICE, "t4"}, "a MIG slice in place of a whole GPU"),
    ],
)
def test_a_real_choice_of_gpu_is_left_to_the_profile(asked, types, words):
    with pytest.raises(RayLabError, match=words):
        choose_type(asked, types)


@pytest.mark.parametrize(
    "options", [["--clusters=x"], ["--clusters", "x"], ["-Mx"], ["-M", "y", "--cluster=x"]]
)
def test_the_spellings_of_an_option(options):
    options = ["--cluster-constraint=z", *options, "-p", "a,b"]
    config = SlurmConfig(kind="slurm", nodes=[{}], partition="c", sbatch_options=options)
    assert (config.clusters, config.partitions) == ("x", ["a", "b"])


@pytest.fixture
def slurm(tmp_path, monkeypatch):
    monkeypatch.setattr(slurm_provider, "_CHANGING_INTERVAL", 0)
    monkeypatch.setattr(slurm_provider.SlurmProvider, "poll_interval", 0.01)
    return ScriptedSlurm(tmp_path)


async def checked(slurm, profile, environ=(), **settings):
    profile = {"kind": "slurm", "nodes": [{"gpus": 1}], "head_address": "127.0.0.1", **profile}
    request = ClusterRequest(
        Settings(profile="hpc", **settings),
        Policy({"hpc": profile}),
        Interpreter(python=sys.executable, environ=dict(os.environ)),
        {**slurm.environ, **dict(environ)},
    )
    await (provider := slurm_provider.SlurmProvider(request)).check()
    return provider


@asynccontextmanager
async def waiting(slurm, profile, environ=(), **settings):
    """Gives a provider whose jobs are queued, and its start. They must all be gone in the end."""
    provider = await checked(slurm, profile, environ, **settings)
    start = asyncio.create_task(provider.start(ClusterCallbacks()))
    try:
        await eventually(lambda: start.done() or "Priority" in provider.facts.progress)
        assert not start.done(), start.result()
        yield provider, start
    finally:
        start.cancel()
        await asyncio.wait([start])
        await provider.stop()
    assert slurm.queued() == ["home-1"]


@pytest.mark.parametrize(
    ("partition", "reasons"),
    [
        ("a", ["InvalidAccount", "InvalidQOS", "PartitionNodeLimit"]),
        ("a,b", ["PartitionTimeLimit", "PartitionConfig", "QOSMaxWallDurationPerJobLimit"]),
    ],
)
async def test_a_job_that_may_yet_run_waits(slurm, partition, reasons):
    async with waiting(slurm, {"partition": partition}) as (provider, start):
        for reason in reasons:
            slurm.set_reason(reason)
            await eventually(lambda r=reason: start.done() or r in provider.facts.progress)
            assert (start.done(), slurm.queued()) == (False, ["home-1", "home-2"])


async def test_a_job_that_can_never_run_is_withdrawn(slurm):
    async with waiting(slurm, {}) as (_, start):
        slurm.set_reason("PartitionTimeLimit")
        with pytest.raises(RayLabError, match="over the partition's limit"):
            await start


@pytest.mark.parametrize(("profile", "environ"), [(FAR, {}), ({}, {"SBATCH_CLUSTERS": "far"})])
async def test_jobs_on_another_cluster_are_followed_and_cancelled_there(slurm, profile, environ):
    async with waiting(slurm, {**profile, "nodes": TWO_KINDS}, environ) as (provider, _):
        assert slurm.queued() == ["far-1", "far-2", "home-1"]
        await provider.remove(provider.members[:1])
        assert slurm.queued() == ["far-2", "home-1"]


async def test_a_machine_in_two_partitions_counts_once(slurm):
    provider = await checked(slurm, {"partition": "a,b"}, size="4")
    with pytest.raises(RayLabError, match="room for 3 nodes"):
        await provider.verify()


async def test_the_limit_of_an_autoscaler_is_on_all_kinds_together(slurm):
    profile = {**FAR, "nodes": TWO_KINDS, "autoscale": True, "max_nodes": 3}
    async with waiting(slurm, profile) as (provider, _):
        await provider.change(provider.wanted * 2, [])
        assert slurm.queued() == ["far-1", "far-2", "far-3", "home-1"]


async def test_a_restart_keeps_each_kind_of_node_that_the_cluster_has_now(slurm):
    profile = {**FAR, "nodes": TWO_KINDS}
    async with waiting(slurm, profile) as (provider, _):
        await provider.change(provider.wanted[1:], [])
        (again := await checked(slurm, profile)).keep_size_of(provider)
        assert [kind.gpus for kind in again.wanted] == [8, 0, 0]


async def test_a_missing_command_is_named():
    with pytest.raises(RayLabError, match=r"(?s)snothing can't be run on this machine.*login_host"):
        await Slurm(None, [], os.environ).run("snothing")
