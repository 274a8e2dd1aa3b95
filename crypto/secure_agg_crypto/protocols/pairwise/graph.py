"""Who masks with whom: clients shuffled onto a ring, each joined to `k/2` on either side."""

import functools
import hashlib
from collections.abc import Container

import numpy as np

from secure_agg_crypto.primitives.derivation import Label, encode


class Graph:
    """A public function of the context hash, so every party derives the same one."""

    def __init__(self, context: bytes, clients: int, neighbours: int) -> None:
        self.complete = neighbours >= clients - 1
        self._reach = neighbours // 2
        noise = hashlib.shake_256(encode(Label.GRAPH, context)).digest(16 * clients)
        order = np.lexsort(np.frombuffer(noise, "<u8").reshape(2, clients))
        self._order: list[int] = order.tolist()
        self._position: list[int] = np.argsort(order).tolist()

    def holders(self, client: int) -> list[int]:
        """The client and its neighbours, in rising order."""
        size = len(self._order)
        if self.complete:
            return list(range(size))
        middle = self._position[client]
        near = range(middle - self._reach, middle + self._reach + 1)
        return sorted([self._order[position % size] for position in near])

    def connects(self, members: Container[int]) -> bool:
        """Whether `members` form one piece. If not, unmasking would show each piece's sum."""
        if self.complete:
            return True
        places = [place for place, client in enumerate(self._order) if client in members]
        gaps = np.diff(places, append=places[0] + len(self._order))
        return bool(np.count_nonzero(gaps > self._reach) < 2)


graph_for = functools.lru_cache(maxsize=4)(Graph)
