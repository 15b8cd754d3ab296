"""The settings that all such profiles have, and the nodes that a request comes to."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import AfterValidator, Field

from ...profiles.config import MAX_NODES, NodeConfig, Size, Strict
from ...profiles.sizes import name_of, parse_size, parse_time, too_many, with_gpus
from ...records.errors import RayLabError
from ...records.work import WORKER_RESOURCE

MOST_NODES = 128


def _check_time(text: str) -> str:
    parse_time(text)
    return text


Time = Annotated[str, AfterValidator(_check_time)]


def as_worker(kind: NodeConfig) -> NodeConfig:
    """The kind, with the resource by which a job asks for any node but the head."""
    return kind.model_copy(update={"resources": {**kind.resources, WORKER_RESOURCE: 1}})


class RemoteNode(NodeConfig):
    count: int = Field(1, ge=1, le=MOST_NODES)
    cpus: int | None = Field(None, ge=1, le=4096)
    memory: Size | None = None
    unit_resources: dict[str, int] = Field({}, max_length=0)


class ProvisionedConfig(Strict):
    kind: str
    description: str = ""
    max_nodes: int | None = Field(None, ge=1, le=MOST_NODES)
    time: Time | None = None
    """The default time limit, which is also the longest."""
    autoscale: bool = False
    idle_node_time: Time = "5m"

    @property
    def kinds(self) -> Sequence[NodeConfig]:
        """The kinds of node, as far as they are known without contacting anything."""
        return ()

    @property
    def limit(self) -> int:
        return self.max_nodes or max(MAX_NODES, sum(kind.count for kind in self.kinds))

    def offered_sizes(self) -> list[str]:
        kinds = self.kinds
        default = [with_gpus(kind, None) for kind in kinds for _ in range(kind.count)]
        counts = sorted({*range(1, min(4, self.limit) + 1), *(2**n for n in range(8)), self.limit})
        shapes = [default]
        for kind in filter(lambda kind: kind.gpus or kind is kinds[0], kinds):
            shapes += [[with_gpus(kind, 2**n)] for n in range(6) if 2**n < kind.gpus]
            shapes += [[kind] * count for count in counts if count <= self.limit]
        return list(dict.fromkeys(map(name_of, shapes)))

    def nodes_for(self, name: str, text: str | None) -> list[NodeConfig]:
        """One entry for each node of a size, or of the profile's own if none is given."""
        nodes = [with_gpus(kind, None) for kind in self.kinds for _ in range(kind.count)]
        if text and text != name_of(nodes):
            size = parse_size(text)
            kind = next((k for k in self.kinds if size.suits(k.gpus, k.gpu_type)), None)
            if not kind:
                has = " and ".join(name_of([k]) if k.gpus else "no GPU" for k in self.kinds)
                message = f"The profile {name} has no node for {text}: its nodes have {has}."
                raise RayLabError("profile_unavailable", message, self._sizes_hint())
            if size.nodes > self.limit:
                raise too_many(name, size.nodes, self.limit)
            nodes = [with_gpus(kind, size.gpus)] * size.nodes
        if len(nodes) > self.limit:
            raise too_many(name, len(nodes), self.limit)
        return list(map(as_worker, nodes))

    def seconds_for(self, name: str, text: str | None) -> int | None:
        if not text:
            return parse_time(self.time) if self.time else None
        try:
            seconds = parse_time(text)
        except ValueError as error:
            raise RayLabError("bad_request", f"{error}.") from None
        if self.time and seconds > parse_time(self.time):
            message = f"The profile {name} allows {self.time}, not {text}."
            raise RayLabError("profile_unavailable", message, "Ask for less time.")
        return seconds

    def _sizes_hint(self) -> str:
        return f"Its sizes include {', '.join(self.offered_sizes()[:8])}."


class SizedConfig(ProvisionedConfig):
    """A profile that lists its kinds of node."""

    nodes: list[RemoteNode] = Field(min_length=1, max_length=20)

    @property
    def kinds(self) -> Sequence[NodeConfig]:
        return self.nodes
