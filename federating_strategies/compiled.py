"""Parses computations once, and runs their compiled parts in TensorFlow or JAX."""

import hashlib
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import federated_language as fl

from federating_strategies.backends.cache import Cache
from secure_agg_crypto.errors import InputError

_parsed: Cache["Parsed"] = Cache(max_count=32)
_loaded: dict[tuple[int, bool], Callable[[Any], Any]] = {}


@dataclass(frozen=True)
class Parsed:
    block: fl.framework.ComputationBuildingBlock
    compiled: list[fl.framework.CompiledComputation]

    def check(self, allow_unsafe_ops: bool) -> None:
        """Refuses a forbidden graph before any part of the computation has run."""
        for block in self.compiled:
            runner(block, allow_unsafe_ops)


def canonical_bytes(computation: Any) -> bytes:
    """The bytes whose SHA-256 is a computation's digest."""
    return bytes(_message(computation).SerializeToString(deterministic=True))


def parse(computation: Any) -> Parsed:
    """Takes a computation, a building block or a `Computation` message."""
    digest = hashlib.sha256(canonical_bytes(computation)).digest()
    return _parsed.get(digest, lambda: _parse(_message(computation)))


def runner(block: fl.framework.CompiledComputation, allow_unsafe_ops: bool) -> Callable[[Any], Any]:
    """The function that runs a compiled block on a canonical value."""
    key = id(block), allow_unsafe_ops  # Comparing blocks would compare whole graphs.
    if key not in _loaded:
        proto = block.to_proto()
        if proto.HasField("tensorflow"):
            from federating_strategies.backends.tensorflow.executor import load
        elif proto.HasField("xla"):
            from federating_strategies.backends.jax.executor import load
        else:
            raise InputError("a compiled computation is neither TensorFlow's nor JAX's")
        _loaded[key] = load(proto, allow_unsafe_ops=allow_unsafe_ops)
        weakref.finalize(block, _loaded.pop, key, None)
    return _loaded[key]


def _message(computation: Any) -> Any:
    proto = computation.to_proto() if hasattr(computation, "to_proto") else computation
    if getattr(getattr(proto, "DESCRIPTOR", None), "name", None) != "Computation":
        raise InputError(f"expected a computation with a type, found {type(computation).__name__}")
    return proto


def _parse(proto: Any) -> Parsed:
    compiled = []

    def visit(block: fl.framework.ComputationBuildingBlock) -> None:
        if isinstance(block, fl.framework.CompiledComputation):
            compiled.append(block)

    try:
        root = fl.framework.ComputationBuildingBlock.from_proto(proto)
        fl.framework.visit_postorder(root, visit)
    except (TypeError, ValueError, LookupError, NotImplementedError, RecursionError) as error:
        raise InputError(f"the computation is not well formed: {str(error)[:300]}") from None
    return Parsed(root, compiled)
