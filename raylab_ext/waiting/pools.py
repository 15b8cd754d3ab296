"""The nodes and bundles from which work takes its resources."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from ..records.wire import Holder
from ..records.work import Amounts, Holding, Node
from .feasibility import EPSILON, room_for, subtract


@dataclass
class Pool:
    """A node, or a placement group's bundle."""

    node: Node
    free: Amounts
    cards: list[float]
    """The free fraction of each GPU. A request for a fraction must fit on a single GPU."""
    _held: list[tuple[Holder, list[int]]] = field(default_factory=list)
    """Each holder, and the positions of its GPUs in `cards`."""

    @classmethod
    def of(cls, node: Node, holdings: Sequence[Holding] = ()) -> "Pool":
        whole, fraction = divmod(node.total.get("GPU", 0), 1)
        cards = [1.0] * int(whole)
        if fraction:  # A bundle may have a fraction of a GPU.
            cards.append(fraction)
        pool = cls(node, node.total, cards)
        # Holdings whose GPUs are known go first, so that the others are fitted around them.
        for holding in sorted(holdings, key=lambda holding: "GPU" not in holding.slots):
            pool.hold(holding.holder, holding.slots.get("GPU", ()))
        return pool

    @property
    def holders(self) -> list[Holder]:
        return [holder for holder, _ in self._held]

    def room(self, need: Amounts, most: int) -> int:
        if gpus := need.get("GPU"):
            pieces = sum(int((free + EPSILON) // min(1, gpus)) for free in self.cards)
            most = min(most, int(pieces // max(1, gpus)))
        return room_for(need, self.free, most)

    def hold(self, holder: Holder, slots: Sequence[int] = ()) -> None:
        self._held.append((holder, self.take(holder.resources, slots=slots)))

    def take(self, need: Amounts, times: int = 1, slots: Sequence[int] = ()) -> list[int]:
        """Subtracts a need, `times` times, and returns the positions of the GPUs that it is on.

        `slots` says which GPUs those are. Without them it goes on the fullest GPUs that have room,
        which is how Ray chooses.
        """
        self.free = subtract(self.free, need, times)
        gpus = need.get("GPU", 0)
        share, taken = min(1, gpus), []
        for piece in range(times * math.ceil(gpus)):
            fitting = [slot for slot, free in enumerate(self.cards) if free + EPSILON >= share]
            if piece < len(slots) and slots[piece] in fitting:
                fitting = [slots[piece]]
            if fitting:
                taken.append(min(fitting, key=lambda slot: self.cards[slot]))
                self.cards[taken[-1]] -= share
        return taken

    def without(self, ids: Collection[str]) -> "Pool":
        """The pool as it would be once those holders had gone."""
        gone = [(holder, slots) for holder, slots in self._held if holder.id in ids]
        pool = self.copy() if gone else self
        for holder, slots in gone:
            pool.free = subtract(pool.free, holder.resources, -1)
            for slot in slots:
                pool.cards[slot] += min(1, holder.resources["GPU"])
        return pool

    def copy(self) -> "Pool":
        return Pool(self.node, self.free, list(self.cards), list(self._held))
