"""Let Ray's autoscaler, which runs in the head, add and remove a provider's nodes.

Its side of this socket is `ray_internals/nodes/autoscaling.py`.
"""

import asyncio
import json
from contextlib import closing
from pathlib import Path
from typing import Any

from ...profiles.sizes import parse_time
from ...records.errors import RayLabError
from .members import Member
from .provider import ProvisionedProvider

_HEAD = "head"


class AutoscalerSocket:
    HEAD_VARIABLES = {
        "RAY_enable_autoscaler_v2": "1",
        "RAY_CLOUD_INSTANCE_ID": _HEAD,
        "RAY_NODE_TYPE_NAME": _HEAD,
        # Ray would give up a node that has waited in a queue for an hour.
        "RAY_AUTOSCALER_RECONCILE_ALLOCATE_STATUS_TIMEOUT_S": "604800",
    }

    def __init__(self, provider: ProvisionedProvider[Any], directory: Path) -> None:
        self._provider, self._path = provider, directory / "autoscaler.sock"
        self._kinds = {f"workers-{number}": kind for number, kind in enumerate(provider.kinds)}
        self._unlisted: dict[str, str] = {}
        """The nodes added since the last listing. The next has them, even if they have gone.

        The autoscaler would otherwise wait ten minutes for such a node before it asks for another.
        """

    async def open(self) -> dict[str, Any]:
        """Returns the autoscaler's config."""
        server = await asyncio.start_unix_server(self._serve, self._path)
        self._provider.acquired.callback(server.close)
        config, nodes = self._provider.config, self._provider.kinds_to_add()
        types: dict[str, Any] = {_HEAD: {"resources": {"CPU": 0}, "max_workers": 0}}
        for name, node in zip(self._kinds, nodes, strict=True):
            resources = {key: int(n) for key, n in node.total.items() if key != "memory"}
            types[name] = {
                "resources": resources,
                "labels": node.labels,
                "max_workers": config.limit,
            }
        return {
            "cluster_name": "raylab",
            "max_workers": config.limit,
            "idle_timeout_minutes": parse_time(config.idle_node_time) / 60,
            "upscaling_speed": config.limit,
            "provider": {
                "type": "external",
                "module": "raylab_ext.ray_internals.nodes.autoscaling.Provider",
                "socket": str(self._path),
                "disable_node_updaters": True,
                "disable_launch_config_check": True,
            },
            "head_node_type": _HEAD,
            "available_node_types": {
                name: {**one, "node_config": {}} for name, one in types.items()
            },
        }

    def variables_of(self, member: Member) -> dict[str, str]:
        names = {"RAY_CLOUD_INSTANCE_ID": member.id, "RAY_NODE_TYPE_NAME": self._type_of(member)}
        return {"RAY_enable_autoscaler_v2": "1", **names}

    def _type_of(self, member: Member) -> str:
        names = (name for name, kind in self._kinds.items() if kind == member.kind)
        return next(names, next(iter(self._kinds)))

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        provider, error = self._provider, None
        with closing(writer):
            order = json.loads(await reader.readline())
            earlier = {member.id for member in provider.members}
            # The autoscaler replaces a lost node by itself, if work still needs one.
            gone = [m for m in provider.members if m.id in order["remove"] or m.state == "lost"]
            try:
                if provider.facts.address and (gone or order["add"]):
                    await provider.change([self._kinds[name] for name in order["add"]], gone)
            except RayLabError as failure:
                error = failure.message
            live = {m.id: self._type_of(m) for m in provider.members if m.state != "lost"}
            nodes = {_HEAD: _HEAD, **self._unlisted, **live}
            if order["add"]:
                self._unlisted |= {id_: live[id_] for id_ in live.keys() - earlier}
            elif not order["remove"]:
                self._unlisted = {}
            writer.write(json.dumps({"nodes": nodes, "error": error}).encode())
