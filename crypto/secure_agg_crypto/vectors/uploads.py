"""A vector on its way out. It is masked when its bytes are asked for, at once or as they go."""

import threading
from collections.abc import Iterator, Sequence

from secure_agg_crypto.primitives.keys import Secret
from secure_agg_crypto.vectors import masks, packing, scratch
from secure_agg_crypto.vectors.rings import Layout, Vector

_RUN_VALUES = 2**18
"""Whole blocks of a mask and of packing, whatever the ring."""


class Upload(Secret):
    """Gives out masked bytes alone, and the same ones each time. It owns the vector."""

    def __init__(
        self, layout: Layout, vector: Vector, add: Sequence[bytes], subtract: Sequence[bytes] = ()
    ) -> None:
        self.trailer = b""
        """What follows the vector."""
        self._layout, self._vector = layout, vector
        self._keys: tuple[Sequence[bytes], Sequence[bytes]] | None = add, subtract
        """None once all is masked, or if masking failed."""
        self._runs = [
            masks.Run(segment.ring, lanes[start : start + _RUN_VALUES], index, start)
            for index, (segment, lanes) in enumerate(zip(layout, vector, strict=True))
            for start in range(0, segment.length, _RUN_VALUES)
        ]
        self._masked = 0
        self._lock = threading.Lock()  # After a broken connection, two streams may be reading.
        self._streamed = False
        self._whole: memoryview | None = None

    def __len__(self) -> int:
        return packing.packed_size(self._layout) + len(self.trailer)

    def whole(self) -> memoryview:
        with self._lock:
            if self._whole is None:
                self._mask(len(self._runs))
                vector = scratch.copies(self._vector) if self._streamed else self._vector
                self._whole = packing.pack_over(self._layout, vector, self.trailer)
                self._vector, self._runs = [], []
            return self._whole

    def pieces(self) -> Iterator[packing.Buffer]:
        """Each is masked while the last is being sent, and while it is in the cache."""
        with self._lock:
            whole, runs, self._streamed = self._whole, self._runs, True
        for count, run in enumerate(runs, 1):
            with self._lock:
                self._mask(count)
            yield packing.pack_run(run.ring, run.lanes)
        yield self.trailer if whole is None else whole

    def _mask(self, count: int) -> None:
        if count <= self._masked:
            return
        keys, self._keys = self._keys, None
        if keys is None:
            raise RuntimeError("masking was interrupted, so this vector cannot be sent")
        masks.apply_to_runs(self._runs[self._masked : count], *keys)
        self._keys, self._masked = keys if count < len(self._runs) else None, count
