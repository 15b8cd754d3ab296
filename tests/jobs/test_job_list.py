"""The list of jobs never shows an older state than the cell that follows one."""

import asyncio

import pytest

from raylab_ext.jobs.job_list import JobList
from tests.jobs.test_jobs_api import job_row, new_provider
from tests.support.provider import OwnProvider, StandInDashboard

pytestmark = pytest.mark.anyio


async def test_a_job_that_has_ended_stays_so_when_an_older_listing_arrives(monkeypatch):
    provider, may_answer = new_provider(OwnProvider), asyncio.Event()
    provider.dashboard = StandInDashboard()
    provider.dashboard.jobs = stale = [job_row(status="PENDING")]
    job_list = JobList(provider, "hpc")
    await job_list.refresh()

    async def answer_late(_):
        await may_answer.wait()
        return stale

    monkeypatch.setattr(provider.dashboard, "json", answer_late)
    job_list.expire()
    listing = asyncio.create_task(job_list.refresh())
    await asyncio.sleep(0)
    job_list.update(job_row(status="SUCCEEDED"))
    assert [job.state for job in job_list.jobs] == ["succeeded"]
    may_answer.set()
    await listing
    assert [job.state for job in job_list.jobs] == ["succeeded"]
