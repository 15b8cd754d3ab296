"""The node provider of Ray's autoscaler for Slurm and SSH. The service does the work."""

import json
import socket
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ray.autoscaler import tags
from ray.autoscaler.node_provider import NodeProvider

_REQUIRED_LISTS = (
    "cluster_synced_files",
    "initialization_commands",
    "setup_commands",
    "head_setup_commands",
    "worker_setup_commands",
    "head_start_ray_commands",
    "worker_start_ray_commands",
)


def write_config(config: dict[str, Any], directory: Path) -> str:
    path = directory / "autoscaler.json"
    empty: dict[str, object] = {
        "auth": {},
        "file_mounts": {},
        **{key: [] for key in _REQUIRED_LISTS},
    }
    path.write_text(json.dumps({**empty, **config}))
    return str(path)


class Provider(NodeProvider):  # type: ignore[misc]
    def __init__(self, provider_config: dict[str, Any], cluster_name: str) -> None:
        super().__init__(provider_config, cluster_name)
        self._types: dict[str, str] = {}

    def non_terminated_nodes(self, tag_filters: dict[str, str]) -> list[str]:
        self._ask()
        return [id_ for id_ in self._types if tag_filters.items() <= self.node_tags(id_).items()]

    def node_tags(self, node_id: str) -> dict[str, str]:
        kind = tags.NODE_KIND_HEAD if node_id == "head" else tags.NODE_KIND_WORKER
        return {
            tags.TAG_RAY_NODE_KIND: kind,
            tags.TAG_RAY_USER_NODE_TYPE: self._types.get(node_id, ""),
            tags.TAG_RAY_NODE_STATUS: tags.STATUS_UP_TO_DATE,
        }

    def is_running(self, node_id: str) -> bool:
        return node_id in self._types

    def is_terminated(self, node_id: str) -> bool:
        return node_id not in self._types

    def internal_ip(self, node_id: str) -> str:
        return node_id

    def create_node(self, node_config: object, node_tags: dict[str, str], count: int) -> None:
        self._ask(add=[node_tags[tags.TAG_RAY_USER_NODE_TYPE]] * count)

    def terminate_node(self, node_id: str) -> None:
        self._ask(remove=[node_id])

    def _ask(self, add: Sequence[str] = (), remove: Sequence[str] = ()) -> None:
        with socket.socket(socket.AF_UNIX) as service:
            service.connect(self.provider_config["socket"])
            service.sendall(json.dumps({"add": add, "remove": remove}).encode() + b"\n")
            with service.makefile() as file:
                answer = json.load(file)
        self._types = answer["nodes"]
        if answer["error"]:
            raise RuntimeError(answer["error"])
