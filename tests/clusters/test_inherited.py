"""The cluster in RAY_ADDRESS is reached with the token and the TLS that Ray would use."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
import trustme

from raylab_ext import RayLabError
from raylab_ext.clusters import existing_profile
from raylab_ext.clusters.connectivity import check_address
from raylab_ext.clusters.existing_profile import ExistingConfig, inherited_profile
from raylab_ext.ray_internals.client import is_client_server
from raylab_ext.records.address import Address
from raylab_ext.records.environ import kubernetes_token_file, remote_variables, with_changes

KUBERNETES = {"RAY_ENABLE_K8S_TOKEN_AUTH": "True"}


@pytest.mark.parametrize(
    ("variables", "files", "token"),
    [
        ({}, [], None),
        ({}, ["home", "pod"], "home"),
        ({"RAY_AUTH_MODE": "disabled"}, ["home"], None),
        ({"RAY_AUTH_TOKEN_PATH": "named"}, ["home", "named"], "named"),
        ({"RAY_AUTH_TOKEN_PATH": "named", "RAY_AUTH_TOKEN": "variable"}, ["named"], "variable"),
        (KUBERNETES, ["home", "pod"], "pod"),
        (KUBERNETES, ["home"], "home"),
        ({**KUBERNETES, "RAY_AUTH_TOKEN_PATH": "named"}, ["pod", "named"], "named"),
        ({"RAY_AUTH_MODE": "k8s"}, ["home", "pod"], "pod"),
    ],
)
def test_the_token_is_the_one_that_ray_would_send(tmp_path, monkeypatch, variables, files, token):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        existing_profile, "kubernetes_token_file", lambda e: kubernetes_token_file(e) and "pod"
    )
    (tmp_path / ".ray").mkdir()
    for name in files:
        (tmp_path / (".ray/auth_token" if name == "home" else name)).write_text(name)
    environ = {"RAY_ADDRESS": "ray://head:10001", "HOME": str(tmp_path), **variables}
    assert ExistingConfig(**inherited_profile(environ)).read_token(environ) == token


def test_a_pod_keeps_its_own_token_only_for_its_own_cluster():
    environ = {"RAY_ADDRESS": "head:6379", **KUBERNETES}
    own, other = (
        with_changes(environ, remote_variables(environ, Address(host, 6379, False), "", "/copy"))
        for host in ("head", "other")
    )
    assert {name for name in own if "AUTH" in name} == set(KUBERNETES)
    assert {name for name in other if "AUTH" in name} == {"RAY_AUTH_MODE", "RAY_AUTH_TOKEN_PATH"}


@pytest.mark.parametrize("is_client", [True, False])
def test_the_probes_reach_a_server_that_demands_tls(tmp_path, monkeypatch, is_client):
    authority = trustme.CA()
    leaf = authority.issue_cert("127.0.0.1")
    pems = {
        "RAY_TLS_CA_CERT": authority.cert_pem.bytes(),
        "RAY_TLS_SERVER_KEY": leaf.private_key_pem.bytes(),
        "RAY_TLS_SERVER_CERT": leaf.cert_chain_pems[0].bytes(),
    }
    for name, pem in pems.items():
        (tmp_path / name).write_bytes(pem)
        monkeypatch.setenv(name, str(tmp_path / name))
    monkeypatch.setenv("RAY_USE_TLS", "1" if is_client else "True")
    root, *pair = pems.values()
    methods = {"ClusterInfo": grpc.unary_unary_rpc_method_handler(lambda *_: b"")}
    service = grpc.method_handlers_generic_handler("ray.rpc.RayletDriver", methods)
    server = grpc.server(ThreadPoolExecutor(1), [service] if is_client else [])
    port = server.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([pair], root, True))
    server.start()
    try:
        address = Address("127.0.0.1", port, is_client)
        asyncio.run(check_address(address))
        assert is_client_server(address) is is_client
        monkeypatch.delenv("RAY_TLS_CA_CERT")
        with pytest.raises(RayLabError, match="RAY_TLS_CA_CERT names no file"):
            is_client_server(address)
    finally:
        server.stop(None).wait()
