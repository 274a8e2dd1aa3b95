"""What differs between the aggregator protocols; the roles and their checks are shared."""

import abc
import functools
import hashlib
from collections.abc import Mapping
from typing import Any

from secure_agg_crypto.primitives.derivation import Label, digest
from secure_agg_crypto.primitives.keys import Secret
from secure_agg_crypto.primitives.randomness import Random
from secure_agg_crypto.protocols.context import Context
from secure_agg_crypto.vectors import packing, rings
from secure_agg_crypto.vectors.packing import Buffer
from secure_agg_crypto.vectors.rings import Vector
from secure_agg_crypto.vectors.uploads import Upload


class Sharing(Secret, abc.ABC):
    """One party's arithmetic for one run. Methods raise `ProtocolError` before changing state."""

    open_size: int
    """The bytes that a client sends for the server to read."""
    secret_size: int
    """The bytes that it boxes for the aggregator."""
    note_size = 0
    """The bytes that the server adds when it forwards a box."""

    def __init__(self, context: Context, public_key: bytes, random: Random) -> None:
        self.random = random
        self.public_key = public_key
        self.layout = context.layout
        self.box_context = digest(Label.SETUP, context.digest, public_key)

    @abc.abstractmethod
    def split(self, client: int, vector: Vector) -> tuple[Buffer | Upload, bytes]:
        """At a client: turns its input into the server's part and the aggregator's."""

    def examine(self, client: int, visible: memoryview) -> tuple[Any, bytes]:
        """At the server: checks its own part. Returns what `include` takes, and the note."""
        packing.check(self.layout if self.open_size else (), visible)
        return visible, b""

    def include(self, examined: Any) -> None:
        """At the server: takes in a part, once the aggregator has accepted the other."""
        packing.accumulate(self.layout if self.open_size else (), self.open_sum, examined)

    @functools.cached_property
    def open_sum(self) -> Vector:
        return rings.zeros(self.layout)

    @abc.abstractmethod
    def absorb(self, client: int, secret: bytes, note: bytes) -> None:
        """At the aggregator: takes in one client's part."""

    @abc.abstractmethod
    def combined(self) -> Buffer:
        """At the aggregator: all absorbed parts as one."""

    @abc.abstractmethod
    def recover(self, combined: Buffer) -> Vector:
        """At the server: the sum of the inputs."""


def box_digest(box: Buffer) -> bytes:
    return hashlib.sha256(box).digest()


def submissions_digest(boxes: Mapping[int, bytes]) -> bytes:
    """Names an exact set of submissions, given each client's `box_digest`."""
    return digest(Label.SUBMISSIONS, *(field for item in sorted(boxes.items()) for field in item))
