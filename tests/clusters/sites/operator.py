"""A stand-in for KubeRay's operator and for the kubelet. A pod is `ray start` on a host."""

import asyncio
import base64
import os
import secrets
import shutil
import ssl
import sys
import tempfile
import threading
import traceback
from contextlib import suppress
from pathlib import Path

import psutil
import requests
from aiohttp import web

from .network import ADDRESSES, LOGIN, fake_ray_version

NAMESPACE, KUBELET_PORT = "ml", 10250
CLUSTERS = f"/apis/ray.io/v1/namespaces/{NAMESPACE}/rayclusters"
PODS = f"/api/v1/namespaces/{NAMESPACE}/pods"
SECRETS = f"/api/v1/namespaces/{NAMESPACE}/secrets"
HEAD = "n3"


class Operator:
    def __init__(self, api, hosts, directory, certificate):
        self._api, self._hosts, self._directory = api, hosts, directory
        self._running, self._tokens = {}, {}
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()
        _serve_port_forwards(certificate)

    def stop(self):
        self._stopped.set()
        self._thread.join()
        for name in list(self._running):
            self._kill(name)

    def _run(self):
        while not self._stopped.wait(0.5):
            try:
                pods = self._api("GET", PODS, params={"labelSelector": "ray.io/cluster"})["items"]
                for cluster in self._api("GET", CLUSTERS)["items"]:
                    self._reconcile(cluster, pods)
                for pod in pods:
                    self._act_as_kubelet(pod)
            except requests.RequestException:
                traceback.print_exc()

    def _reconcile(self, cluster, pods):
        name, spec = cluster["metadata"]["name"], cluster["spec"]
        owner = {"apiVersion": "ray.io/v1", "kind": "RayCluster", "name": name}
        owned = {"ownerReferences": [{**owner, "uid": cluster["metadata"]["uid"]}]}
        if name not in self._tokens:
            assert spec["authOptions"]["mode"] == "token"
            self._tokens[name] = secrets.token_hex(32)
            data = {"auth_token": base64.b64encode(self._tokens[name].encode()).decode()}
            self._api("POST", SECRETS, {"metadata": {"name": name, **owned}, "data": data})
        failure = ""
        head = {**spec["headGroupSpec"], "groupName": "headgroup", "replicas": 1}
        for group in (head, *spec["workerGroupSpecs"]):
            labels = {"ray.io/cluster": name, "ray.io/group": group["groupName"]}
            labels["ray.io/node-type"] = "head" if group is head else "worker"
            own = [p["metadata"] for p in pods if p["metadata"]["labels"] == labels]
            names = {one["name"] for one in own if not one.get("deletionTimestamp")}
            for doomed in names & {*group.get("scaleStrategy", {}).get("workersToDelete", ())}:
                self._api("DELETE", f"{PODS}/{doomed}")
                names.remove(doomed)
            for _ in range(group["replicas"] - len(names)):
                failure = (
                    self._create_pod(group, {"labels": labels, **owned}, group is head) or failure
                )
        condition = {"type": "ReplicaFailure", "status": str(bool(failure)), "message": failure}
        condition |= {
            "reason": "FailedCreateWorkerPod",
            "lastTransitionTime": "2026-01-01T00:00:00Z",
        }
        if cluster.get("status", {}).get("conditions") != [condition]:
            self._api("PATCH", f"{CLUSTERS}/{name}/status", {"status": {"conditions": [condition]}})

    def _create_pod(self, group, metadata, is_head):
        """Returns why the API server refuses it, if it does."""
        options = dict(group["rayStartParams"])
        if group.get("labels"):
            options["labels"] = ",".join(f"{key}={value}" for key, value in group["labels"].items())
        # As in KubeRay, a shell reads these.
        arguments = " ".join(f"--{key}={value}" for key, value in options.items())
        spec = {
            **group["template"]["spec"],
            **({"nodeSelector": {"name": HEAD}} if is_head else {}),
        }
        spec["containers"] = [{**spec["containers"][0], "args": [arguments]}]
        name = f"{metadata['labels']['ray.io/cluster']}-{group['groupName']}-{secrets.token_hex(2)}"
        try:
            self._api("POST", PODS, {"metadata": {"name": name, **metadata}, "spec": spec})
        except requests.HTTPError as error:
            return error.response.json()["message"]
        return None

    def _act_as_kubelet(self, pod):
        name, host = pod["metadata"]["name"], self._hosts.get(pod["spec"].get("nodeName"))
        if pod["metadata"].get("deletionTimestamp"):
            self._kill(name)
            self._api("DELETE", f"{PODS}/{name}", {"gracePeriodSeconds": 0})
        elif host and pod["spec"]["containers"][0]["image"] == "missing":
            state = {"waiting": {"reason": "ImagePullBackOff", "message": "Back-off pulling image"}}
            container = {"name": "ray", "image": "missing", "imageID": "", "state": state}
            self._set_status(
                name, containerStatuses=[{**container, "ready": False, "restartCount": 0}]
            )
        elif host and name not in self._running:
            if host.name == HEAD or any(self._has_started(other) for other in self._running):
                self._start(pod, host)
        elif host and pod["status"]["phase"] != "Running" and self._has_started(name):
            conditions = [{"type": kind, "status": "True"} for kind in ("Ready", "ContainersReady")]
            self._set_status(name, phase="Running", podIP=host.address, conditions=conditions)

    def _set_status(self, name, **status):
        self._api("PATCH", f"{PODS}/{name}/status", {"status": status})

    def _has_started(self, name):
        return "Ray runtime started" in (self._directory / f"{name}.log").read_text()

    def _start(self, pod, host):
        name, container = pod["metadata"]["name"], pod["spec"]["containers"][0]
        temporary = tempfile.mkdtemp(prefix="pod-", dir="/tmp")
        env = {
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": self._tokens[pod["metadata"]["labels"]["ray.io/cluster"]],
            "RAY_USAGE_STATS_ENABLED": "0",
            "GRPC_ENABLE_FORK_SUPPORT": "0",  # Ray's client server otherwise loses some clients.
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


def _serve_port_forwards(certificate):
    """The API server passes each port-forward's WebSocket on to here."""

    async def forward(request):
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

    app, context = web.Application(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    app.router.add_route("*", "/portForward/{path:.*}", forward)
    certificate.configure_cert(context)
    loop, runner = asyncio.new_event_loop(), web.AppRunner(app)

    async def start():
        await runner.setup()
        await web.TCPSite(runner, LOGIN, KUBELET_PORT, ssl_context=context).start()

    threading.Thread(target=loop.run_forever, daemon=True).start()
    asyncio.run_coroutine_threadsafe(start(), loop).result()
