"""A real Kubernetes control plane with KubeRay's real definition, and stand-ins for the rest."""

import asyncio
import base64
import gzip
import json
import os
import secrets
import ssl
import subprocess
import sys
import threading
import traceback
from contextlib import contextmanager, suppress
from pathlib import Path

import requests
import trustme
import yaml
from aiohttp import web

from tests.support.waiting import until

from .kubelet import Kubelet, forward_port
from .kueue import Kueue
from .network import LOGIN, run
from .operator import CLUSTERS, JOBS, NAMESPACE, PODS, Operator

PROGRAMS = Path(sys.prefix, "kubernetes")
MANUAL = Path(__file__).parents[4] / "docs" / "how-to" / "kuberay.md"
URL = f"https://{LOGIN}:6443"
KUBELET_PORT = 10250
WORKER_MACHINE = {"cpu": "16", "nvidia.com/gpu": "8"}
RBAC = f"/apis/rbac.authorization.k8s.io/v1/namespaces/{NAMESPACE}"
ROLE = yaml.safe_load(MANUAL.read_text().partition("```yaml")[2].partition("```")[0])


class KubernetesSite:
    def __init__(self, directory, hosts):
        self.hosts, self._directory, self._processes = list(hosts.values()), directory, []
        authority = trustme.CA()
        authority.cert_pem.write_to_path(directory / "ca.pem")
        certificate = authority.issue_cert(LOGIN)
        certificate.private_key_and_cert_chain_pem.write_to_path(directory / "server.pem")
        self._tokens = {name: secrets.token_hex(16) for name in ("admin", "ada", "guest")}
        self.http = requests.Session()
        self.http.trust_env, self.http.verify = False, str(directory / "ca.pem")
        self.http.headers["Authorization"] = f"Bearer {self._tokens['admin']}"
        self._start_control_plane()
        self._create_objects(hosts)
        self.operator, self.kueue = Operator(self.api), Kueue(self.api)
        self.kubelet = Kubelet(self.api, hosts, directory)
        self._serve_stand_ins(authority, certificate)
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run_stand_ins, daemon=True)
        self._thread.start()
        self.env = {"KUBECONFIG": str(self.kubeconfig("ada"))}
        nodes = [{"cpus": 16, "gpus": 8, "gpu_type": "H100"}]
        self.profile = {"kind": "kuberay", "namespace": NAMESPACE, "nodes": nodes, "max_nodes": 2}
        self.wrong_version = {"image": "old"}

    def api(self, method, path, body=None, **options):
        if method == "PATCH":
            options["headers"] = {"Content-Type": "application/merge-patch+json"}
        answer = self.http.request(method, URL + path, json=body, timeout=60, **options)
        answer.raise_for_status()
        return answer.json()

    def kubeconfig(self, user):
        cluster = {"server": URL, "certificate-authority": str(self._directory / "ca.pem")}
        config = {
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": user, "user": {"token": self._tokens[user]}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": user}}],
        }
        (path := self._directory / f"{user}.json").write_text(json.dumps(config))
        return path

    def _start(self, program, *arguments):
        with (self._directory / f"{program}.log").open("a") as log:
            command = [PROGRAMS / "bin" / program, *arguments]
            self._processes.append(subprocess.Popen(command, stdout=log, stderr=log))
        return self._processes[-1]

    def _start_control_plane(self):
        directory, tokens = self._directory, self._tokens
        groups = {"admin": "system:masters"}
        lines = [
            f"{token},{name},{name},{groups.get(name, 'all')}" for name, token in tokens.items()
        ]
        (directory / "tokens").write_text("\n".join(lines))
        run("openssl", "genrsa", "-out", directory / "accounts.key", "2048")
        self._start("etcd", f"--data-dir={directory}/etcd")
        self.api_server = self._start(
            "kube-apiserver",
            *("--etcd-servers=http://127.0.0.1:2379", f"--advertise-address={LOGIN}"),
            *(f"--tls-{name}-file={directory}/server.pem" for name in ("cert", "private-key")),
            *(f"--token-auth-file={directory}/tokens", "--authorization-mode=RBAC"),
            *(
                f"--service-account-{k}-file={directory}/accounts.key"
                for k in ("key", "signing-key")
            ),
            *("--service-account-issuer=test", "--service-cluster-ip-range=10.0.0.0/24"),
            "--kubelet-preferred-address-types=InternalIP",
        )
        until(self._is_ready)
        common = [
            f"--kubeconfig={self.kubeconfig('admin')}",
            "--leader-elect=false",
            "--secure-port=0",
        ]
        definition = Path(os.environ.get("RAYLAB_KUBERAY_CRD") or PROGRAMS / "rayclusters.yaml")
        with (gzip.open if definition.suffix == ".gz" else open)(definition, "rt") as file:
            body = yaml.load(file, yaml.CSafeLoader)
        self.api("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", body)
        until(lambda: self.http.get(URL + CLUSTERS).ok)
        # The garbage collector reads this list as it starts, and then only every 30 seconds.
        kinds = {"Accept": "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"}
        until(lambda: "rayclusters" in self.http.get(f"{URL}/apis", headers=kinds).text)
        self._start("kube-scheduler", *common)
        controllers = "garbagecollector,job,ttl-after-finished,serviceaccount,resourcequota"
        self._start("kube-controller-manager", *common, f"--controllers={controllers}")

    def _serve_stand_ins(self, authority, certificate):
        """Serve the kubelet's port-forwards and Kueue's webhook, which the API server calls."""
        app, context = web.Application(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        app.router.add_route("*", "/portForward/{path:.*}", forward_port)
        app.router.add_post("/kueue", self.kueue.review)
        certificate.configure_cert(context)
        loop, runner = asyncio.new_event_loop(), web.AppRunner(app)

        async def start():
            await runner.setup()
            await web.TCPSite(runner, LOGIN, KUBELET_PORT, ssl_context=context).start()

        threading.Thread(target=loop.run_forever, daemon=True).start()
        asyncio.run_coroutine_threadsafe(start(), loop).result()
        bundle = base64.b64encode(authority.cert_pem.bytes()).decode()
        self.kueue.register({"url": f"https://{LOGIN}:{KUBELET_PORT}/kueue", "caBundle": bundle})

    def _run_stand_ins(self):
        while not self._stopped.wait(0.3):
            try:
                clusters, pods = self.api("GET", CLUSTERS)["items"], self.ray_pods()
                self.kueue.reconcile(clusters)
                self.operator.reconcile(clusters, pods)
                self.kubelet.reconcile(pods)
            except requests.RequestException:
                traceback.print_exc()

    def _is_ready(self):
        with suppress(requests.ConnectionError):
            return self.http.get(f"{URL}/readyz").ok
        return False

    def _create_objects(self, hosts):
        self.api("POST", "/api/v1/namespaces", {"metadata": {"name": NAMESPACE}})
        # The user has just the Role that the manual gives.
        self.api("POST", f"{RBAC}/roles", ROLE)
        binding = {"metadata": {"name": "ada"}, "subjects": [{"kind": "User", "name": "ada"}]}
        binding["roleRef"] = {"kind": "Role", "name": ROLE["metadata"]["name"]}
        self.api("POST", f"{RBAC}/rolebindings", binding)
        for name in hosts:
            # A worker fills one of the first two, so the head's pod can only go on the third.
            self._add_machine(name, {"cpu": "1"} if name == "n3" else WORKER_MACHINE)
        until(lambda: self.api("GET", f"/api/v1/namespaces/{NAMESPACE}/serviceaccounts")["items"])

    def _add_machine(self, name, size):
        size = {**size, "memory": "100Gi", "pods": "20"}
        status = {
            "capacity": size,
            "allocatable": size,
            "addresses": [{"type": "InternalIP", "address": LOGIN}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": KUBELET_PORT}},
        }
        metadata = {"name": name, "labels": {"name": name}}
        self.api("POST", "/api/v1/nodes", {"metadata": metadata, "status": status})
        self.api("PATCH", f"/api/v1/nodes/{name}", {"spec": {"taints": None}})

    @contextmanager
    def broken_machine(self):
        """Every new pod goes to a machine on which it crashes."""
        self._cordon(True)
        self._add_machine("broken", WORKER_MACHINE)
        try:
            yield
        finally:
            self.api("DELETE", "/api/v1/nodes/broken")
            self._cordon(False)

    def _cordon(self, is_cordoned):
        for host in self.hosts:
            self.api(
                "PATCH", f"/api/v1/nodes/{host.name}", {"spec": {"unschedulable": is_cordoned}}
            )

    @contextmanager
    def role_without(self, *permissions):
        """Take pairs of a verb and a resource out of the user's Role."""
        rules = [
            {**rule, "resources": [resource], "verbs": [verb]}
            for rule in ROLE["rules"]
            for resource in rule["resources"]
            for verb in rule["verbs"]
            if (verb, resource) not in permissions
        ]
        try:
            self._set_rules(rules, permissions[0], is_allowed=False)
            yield
        finally:
            self._set_rules(ROLE["rules"], permissions[0], is_allowed=True)

    def _set_rules(self, rules, permission, *, is_allowed):
        self.api("PATCH", f"{RBAC}/roles/{ROLE['metadata']['name']}", {"rules": rules})
        verb, resource = permission
        (group,) = next(
            rule["apiGroups"] for rule in ROLE["rules"] if resource in rule["resources"]
        )
        name, _, part = resource.partition("/")
        asked = {"namespace": NAMESPACE, "verb": verb, "group": group, "resource": name}
        review = {"spec": {"user": "ada", "resourceAttributes": {**asked, "subresource": part}}}
        path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        until(lambda: self.api("POST", path, review)["status"]["allowed"] == is_allowed)

    def ray_pods(self, selector="ray.io/cluster"):
        return self.api("GET", PODS, params={"labelSelector": selector})["items"]

    def workers(self):
        """The names of the workers' pods."""
        return sorted(pod["metadata"]["name"] for pod in self.ray_pods("ray.io/node-type=worker"))

    def occupy(self):
        """Take every GPU for someone else. Returns what frees them."""
        container = {"name": "a", "image": "a", "resources": {"limits": {"nvidia.com/gpu": "8"}}}
        for name in ("n1", "n2"):
            spec = {"nodeName": name, "containers": [container], "terminationGracePeriodSeconds": 0}
            self.api("POST", PODS, {"metadata": {"name": f"other-{name}"}, "spec": spec})
        return lambda: [self.api("DELETE", f"{PODS}/other-{name}") for name in ("n1", "n2")]

    def held(self):
        found = [item for path in (CLUSTERS, JOBS, PODS) for item in self.api("GET", path)["items"]]
        names = [item["metadata"]["name"] for item in found]
        return [name for name in names if not name.startswith("other")]

    def listings(self):
        return json.dumps([self.api("GET", path) for path in (CLUSTERS, JOBS, PODS)])

    def kill_node(self, name):
        self.api("DELETE", f"{PODS}/{name}")

    def stop(self):
        self._stopped.set()
        self._thread.join()
        self.kubelet.stop()
        for process in self._processes:
            process.kill()
            process.wait()
