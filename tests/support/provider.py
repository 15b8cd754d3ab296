"""A provider and a kernel that need no Ray, for quick tests of the service."""

import asyncio
import logging
import socket
from collections import Counter

from raylab_ext.clusters.dashboard import Listing
from raylab_ext.clusters.provider import ClusterFacts, Health, Provider
from raylab_ext.clusters.usage import Usage
from raylab_ext.link import messages
from raylab_ext.link.peer import Peer
from raylab_ext.profiles.config import Overrides
from raylab_ext.profiles.plan import Settings
from raylab_ext.profiles.policy import Policy
from raylab_ext.records.errors import RayLabError
from raylab_ext.records.wire import Profile
from raylab_ext.records.work import Node
from raylab_ext.service.service import Service

PROFILES = {
    "small": {"kind": "own"},
    "large": {"kind": "own"},
    "impossible": {"kind": "own"},
    "team": {"kind": "theirs"},
}


def actor_row(id_, job_id="01", state="ALIVE", gpus=0, **more):
    row = {"actor_id": id_, "job_id": job_id, "state": state, "class_name": "Model", "name": ""}
    row |= {"node_id": "n", "required_resources": {"GPU": gpus}, "ray_namespace": "any"}
    return {**row, "is_detached": False, **more}


def group_row(id_, job_id="01", state="CREATED", gpus=0, **more):
    row = {"placement_group_id": id_, "creator_job_id": job_id, "state": state, "name": ""}
    bundles = [{"unit_resources": {"GPU": gpus}, "node_id": "n"}]
    return {**row, "bundles": bundles, "is_detached": False, **more}


def driver_row(job_id, command):
    row = {"type": "DRIVER", "status": "RUNNING", "job_id": job_id, "entrypoint": command}
    return {**row, "driver_info": {"pid": "0"}}


class StandInDashboard:
    """Like Ray's, it cuts a list to `limit` before it applies a filter that the GCS can't."""

    def __init__(self):
        self.tables = {"tasks": [], "actors": [], "placement_groups": []}
        self.jobs = []
        self.limit = 100
        self.error = None
        self.requests = Counter()

    async def url(self):
        return "http://dashboard"

    async def json(self, path):
        self.requests[path] += 1
        return self.jobs

    async def task(self, task_id):
        return None

    async def list_rows(self, kind, *, detail=True, state=None, **_):
        self.requests[kind] += 1
        if self.error:
            raise self.error
        rows = self.tables[kind]
        if state and not state.startswith("!"):
            rows = [row for row in rows if row["state"] == state]
        kept = [row for row in rows[: self.limit] if f"!{row['state']}" != state]
        return Listing(kept, is_complete=len(rows) <= self.limit)


class NoGpus(Usage):
    interval = 1

    def gpu_labels(self, task_id, node_id, pid):
        return []

    def node_name(self, node_id):
        return node_id

    def nodes(self, snapshot, cluster_id):
        return []

    async def _sample(self):
        pass


class OwnProvider(Provider):
    """Its profiles share one cluster, as the local ones do. `steps` records the calls made."""

    kind = "own"
    is_owned, is_shared, is_remote = True, False, False
    poll_interval = 60

    def __init__(self, request):
        super().__init__(request)
        self.steps = []
        self.health = Health()
        self.may_start = asyncio.Event()
        self.may_start.set()

    @classmethod
    def accepts(cls, config):
        return (config or {"kind": "own"}).get("kind") == cls.kind

    @classmethod
    def cluster_id(cls, profile_name):
        return cls.kind

    @classmethod
    def validate(cls, profile_name, policy):
        pass

    @classmethod
    def describe(cls, profile_name, policy, machine):
        return Profile(name=profile_name, description="", available=True, reason=None)

    async def check(self):
        if self.request.settings.profile == "impossible":
            raise RayLabError("profile_unavailable", "This machine can't supply that.")
        self.facts = ClusterFacts(profile=self.request.settings.profile)

    def differences(self, wanted):
        return [] if wanted.request.settings == self.request.settings else ["The size differs."]

    async def start(self, callbacks):
        self.steps.append("start")
        self.callbacks, self.dashboard, self.usage = callbacks, StandInDashboard(), NoGpus()
        await self.may_start.wait()
        self.facts.address, self.facts.nodes = "head:6379", [Node(id="n", total={"GPU": 2})]

    async def poll(self, *, is_thorough=False):
        if isinstance(self.health, RayLabError):
            raise self.health
        return self.health

    def connection_info(self):
        return messages.ConnectionInfo()

    async def read_nodes(self):
        return self.facts.nodes

    async def prepare_to_stop(self, failure):
        self.steps.append("prepare_to_stop")

    async def end_work(self):
        self.steps.append("end_work")

    async def stop(self):
        self.steps.append("stop")

    def become(self, health):
        self.health = health
        self.callbacks.poll_now()


class TheirProvider(OwnProvider):
    kind = "theirs"
    is_owned, is_shared, is_remote = False, True, True


def new_service(*, idle_timeout=0, **options):
    policy = Policy(profiles=PROFILES, default_profile="small", idle_timeout=idle_timeout)
    return Service(policy, logging.getLogger("test"), **options)


class StandInKernel:
    """The kernel's end of a real link. It leaves when it is told to, unless it is busy."""

    def __init__(self, service, name):
        self._service, self.name = service, name
        self.reasons = []
        self.is_free = asyncio.Event()
        self.is_free.set()

    async def connect(self):
        ours, theirs = [await asyncio.open_unix_connection(sock=s) for s in socket.socketpair()]
        self.peer = Peer(*ours, "kernel")
        self.peer.handle(messages.Detach, self._detach)
        self.peer.handle(messages.Observe, lambda _: asyncio.sleep(0, {}))
        self._serving = list(
            map(asyncio.create_task, [self.peer.run(), self._service.serve(*theirs)])
        )
        return self

    async def ray_init(self, wants="any", address=None, **shape):
        call = messages.RayInitCall(wants=wants, address=address)
        return await self.join(overrides=Overrides(**shape), ray_init=call)

    async def join(self, profile=None, *, attach=True, restart=False, overrides=None, **more):
        reply = await self.peer.call(
            messages.Join(
                settings=Settings(profile=profile, overrides=overrides or Overrides()),
                restart=restart,
                **more,
                interpreter=messages.Interpreter(python="python", environ={}),
                identity=messages.KernelIdentity(kernel_id=self.name, name=self.name, pid=1),
            )
        )
        self.attachment_id, self.notes = reply.attachment_id, reply.notes
        if attach:
            attached = messages.Attached(attachment_id=reply.attachment_id, job_id="01", addable=[])
            await self.peer.call(attached)
        return reply.cluster

    async def shut_down(self):
        await self.peer.call(messages.Detached(attachment_id=self.attachment_id, reason=""))

    async def shut_down_cluster(self):
        await self.shut_down()
        return await self.peer.call(messages.StopCluster(kernel_id=self.name))

    async def _detach(self, message):
        await self.is_free.wait()
        self.reasons.append(message.reason)


async def eventually(condition):
    async with asyncio.timeout(30):
        while not condition():  # noqa: ASYNC110 - there is no event for an arbitrary condition
            await asyncio.sleep(0.005)
