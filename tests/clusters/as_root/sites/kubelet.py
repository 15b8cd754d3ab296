"""A stand-in for the kubelet. A pod is `ray start` on a host, unless its image is one of these:

- `idle` runs nothing, and is ready at once.
- `missing` can't be pulled.
- `heavy` makes KubeRay's init container run out of memory.
- `old` runs Ray 2.0.0.

Every container crashes on a machine that has no host.
"""

import asyncio
import base64
import os
import shutil
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
from aiohttp import web

from .network import ADDRESSES, fake_ray_version
from .operator import HEAD, PODS, SECRETS, name_of, warn


class Kubelet:
    def __init__(self, api, hosts, directory):
        self.is_slow_to_end_pods = False
        """While this is set, a deleted pod stays in the state Terminating."""
        self._api, self._hosts, self._directory = api, hosts, directory
        self._running, self._statuses = {}, {}

    def reconcile(self, pods):
        for pod in pods:
            name = name_of(pod)
            if pod["metadata"].get("deletionTimestamp"):
                if not self.is_slow_to_end_pods:
                    self._kill(name)
                    self._api("DELETE", f"{PODS}/{name}", {"gracePeriodSeconds": 0})
            elif pod["spec"].get("nodeName") and pod["status"]["phase"] == "Pending":
                status = self._fault(pod) or self._run(pod)
                if status and status != self._statuses.get(name):
                    self._api("PATCH", f"{PODS}/{name}/status", {"status": status})
                    self._statuses[name] = status

    def stop(self):
        for name in list(self._running):
            self._kill(name)

    def _fault(self, pod):
        """The status of a pod that can't run."""
        spec, ray = pod["spec"], pod["spec"]["containers"][0]
        secrets = [volume["secret"] for volume in spec.get("volumes", ()) if "secret" in volume]
        if missing := self._missing_secret([secret["secretName"] for secret in secrets]):
            if name_of(pod) not in self._statuses:
                warn(self._api, pod, "FailedMount", f"MountVolume.SetUp failed: {missing}")
            return _waiting(ray, "ContainerCreating", "")
        if ray["image"] == "missing":
            return _waiting(ray, "ImagePullBackOff", "Back-off pulling image")
        if ray["image"] == "heavy" and spec.get("initContainers"):
            return _crashing(spec, "initContainers", "OOMKilled", 137)
        sources = [variable["valueFrom"] for variable in ray["env"] if "valueFrom" in variable]
        if missing := self._missing_secret([source["secretKeyRef"]["name"] for source in sources]):
            return _waiting(ray, "CreateContainerConfigError", missing)
        if spec["nodeName"] not in self._hosts:
            return _crashing(spec, "containers", "Error", 1)
        return None

    def _missing_secret(self, names):
        there = names and [*map(name_of, self._api("GET", SECRETS)["items"])]
        return next((f'secret "{name}" not found' for name in names if name not in there), None)

    def _run(self, pod):
        """Start the pod if it is due, and return its status once it is ready."""
        name, ray = name_of(pod), pod["spec"]["containers"][0]
        host = self._hosts[pod["spec"]["nodeName"]]
        if ray["image"] != "idle":
            is_due = host.name == HEAD or any(map(self._has_started, self._running))
            if is_due and name not in self._running:
                self._start(pod, host)
            if name not in self._running or not self._has_started(name):
                return None
        return {
            "phase": "Running",
            "podIP": host.address,
            "conditions": [{"type": t, "status": "True"} for t in ("Ready", "ContainersReady")],
            "containerStatuses": [_status(ray, ready=True, state={"running": {}})],
        }

    def _environment(self, container):
        values = {}
        for variable in container["env"]:
            values[variable["name"]] = variable.get("value", "")
            if source := variable.get("valueFrom", {}).get("secretKeyRef"):
                data = self._api("GET", f"{SECRETS}/{source['name']}")["data"]
                values[variable["name"]] = base64.b64decode(data[source["key"]]).decode()
        return values

    def _has_started(self, name):
        return "Ray runtime started" in (self._directory / f"{name}.log").read_text()

    def _start(self, pod, host):
        name, container = pod["metadata"]["name"], pod["spec"]["containers"][0]
        temporary = tempfile.mkdtemp(prefix="pod-", dir="/tmp")
        env = {
            **self._environment(container),
            "RAY_USAGE_STATS_ENABLED": "0",
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "HOME": temporary,
        }
        if container["image"] == "old":
            env["PYTHONPATH"] = str(fake_ray_version(self._directory))
        role = "--head" if host.name == HEAD else f"--address={ADDRESSES[HEAD]}:6379"
        script = f"""
            cd {temporary}; ray start --block {role} --node-ip-address={host.address} \
                --temp-dir={temporary} --object-store-memory=200000000 {container["args"][0]}; exit
        """
        command = [
            "unshare",
            "--pid",
            "--fork",
            "--kill-child",
            "--mount-proc",
            "bash",
            "-c",
            script,
        ]
        process = host.start(*command, log=self._directory / f"{name}.log", env=env)
        self._running[name] = process, temporary

    def _kill(self, name):
        if name in self._running:
            process, temporary = self._running.pop(name)
            for child in psutil.Process(process.pid).children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    child.kill()
            process.wait()
            shutil.rmtree(temporary, ignore_errors=True)


def _status(container, **fields):
    named = {key: container[key] for key in ("name", "image")}
    return {**named, "imageID": "", "ready": False, "restartCount": 0, **fields}


def _waiting(container, reason, message):
    state = {"waiting": {"reason": reason, "message": message}}
    return {"containerStatuses": [_status(container, state=state)]}


def _crashing(spec, kind, reason, code):
    """The last container of that kind has crashed. Its restart policy says what follows."""
    ended = {"terminated": {"reason": reason, "exitCode": code}}
    key, container = f"{kind.removesuffix('s')}Statuses", spec[kind][-1]
    if spec["restartPolicy"] == "Never":
        return {"phase": "Failed", key: [_status(container, state=ended)]}
    state = {"waiting": {"reason": "CrashLoopBackOff", "message": "back-off 20s"}}
    return {key: [_status(container, state=state, lastState=ended, restartCount=2)]}


async def forward_port(request):
    """The API server passes each port-forward's WebSocket on to here."""
    port = int(request.query["port"])
    socket = web.WebSocketResponse(protocols=["v4.channel.k8s.io"], max_msg_size=0)
    await socket.prepare(request)
    for channel in (0, 1):
        await socket.send_bytes(bytes([channel]) + port.to_bytes(2, "little"))

    async def copy_back(reader):
        with suppress(OSError):
            while data := await reader.read(2**15):
                await socket.send_bytes(b"\0" + data)
        await socket.close()

    with suppress(OSError):
        reader, writer = await asyncio.open_connection(ADDRESSES[HEAD], port)
        copying = asyncio.create_task(copy_back(reader))
        async for message in socket:
            writer.write(message.data[1:])
        copying.cancel()
        writer.close()
    return socket
