"""A real Kubernetes control plane with KubeRay's real definition. `operator` does the rest."""

import gzip
import json
import os
import secrets
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import requests
import trustme
import yaml

from tests.support.waiting import until

from .network import LOGIN, run
from .operator import CLUSTERS, KUBELET_PORT, NAMESPACE, PODS, Operator

PROGRAMS = Path(sys.prefix, "kubernetes")
MANUAL = Path(__file__).parents[3] / "docs" / "kuberay.md"
URL = f"https://{LOGIN}:6443"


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
        self.operator = Operator(self.api, hosts, directory, certificate)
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
        self._start("kube-scheduler", *common)
        controllers = "--controllers=garbagecollector,serviceaccount,resourcequota"
        self._start("kube-controller-manager", *common, controllers)

    def _is_ready(self):
        with suppress(requests.ConnectionError):
            return self.http.get(f"{URL}/readyz").ok
        return False

    def _create_objects(self, hosts):
        self.api("POST", "/api/v1/namespaces", {"metadata": {"name": NAMESPACE}})
        # The user has just the Role that the manual gives.
        role = yaml.safe_load(MANUAL.read_text().partition("```yaml")[2].partition("```")[0])
        rbac = f"/apis/rbac.authorization.k8s.io/v1/namespaces/{NAMESPACE}"
        self.api("POST", f"{rbac}/roles", role)
        binding = {"metadata": {"name": "ada"}, "subjects": [{"kind": "User", "name": "ada"}]}
        binding["roleRef"] = {"kind": "Role", "name": role["metadata"]["name"]}
        self.api("POST", f"{rbac}/rolebindings", binding)
        for name in hosts:
            # A worker fills one of the first two, so the head's pod can only go on the third.
            size = {"cpu": "1"} if name == "n3" else {"cpu": "16", "nvidia.com/gpu": "8"}
            size |= {"memory": "100Gi", "pods": "10"}
            status = {
                "capacity": size,
                "allocatable": size,
                "addresses": [{"type": "InternalIP", "address": LOGIN}],
                "daemonEndpoints": {"kubeletEndpoint": {"Port": KUBELET_PORT}},
            }
            metadata = {"name": name, "labels": {"name": name}}
            self.api("POST", "/api/v1/nodes", {"metadata": metadata, "status": status})
            self.api("PATCH", f"/api/v1/nodes/{name}", {"spec": {"taints": None}})
        until(lambda: self.api("GET", f"/api/v1/namespaces/{NAMESPACE}/serviceaccounts")["items"])

    def occupy(self):
        """Take every GPU for someone else. Returns what frees them."""
        container = {"name": "a", "image": "a", "resources": {"limits": {"nvidia.com/gpu": "8"}}}
        for name in ("n1", "n2"):
            spec = {"nodeName": name, "containers": [container], "terminationGracePeriodSeconds": 0}
            self.api("POST", PODS, {"metadata": {"name": f"other-{name}"}, "spec": spec})
        return lambda: [self.api("DELETE", f"{PODS}/other-{name}") for name in ("n1", "n2")]

    def held(self):
        found = [item for path in (CLUSTERS, PODS) for item in self.api("GET", path)["items"]]
        names = [item["metadata"]["name"] for item in found]
        return [name for name in names if not name.startswith("other")]

    def listings(self):
        return json.dumps([self.api("GET", path) for path in (CLUSTERS, PODS)])

    def kill_node(self, name):
        self.api("DELETE", f"{PODS}/{name}")

    def stop(self):
        self.operator.stop()
        for process in self._processes:
            process.kill()
            process.wait()
