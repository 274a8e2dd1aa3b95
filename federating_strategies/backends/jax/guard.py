"""Refuses a JAX computation that reaches outside its arguments and results."""

import re
from collections.abc import Iterator
from typing import Any

from federating_strategies.backends.jax import artifact
from secure_agg_crypto.errors import InputError

_DIALECTS = {"builtin", "chlo", "func", "sdy", "stablehlo"}
_HOST_OPERATIONS = {"stablehlo.infeed", "stablehlo.outfeed", "stablehlo.recv", "stablehlo.send"}
# Calls by which JAX does plain arithmetic on a CPU.
_NUMERIC_CALLS = re.compile(
    r"lapack_[a-z]+_ffi|ApproxTopK|Sharding|shape_assertion|mhlo\.(erf|tan|topk)"
    r"|stablehlo\.dynamic_(approx_top_k|reduce_window|rng_bit_generator|top_k)"
)


def check(exported: Any, *, allow_unsafe_ops: bool = False) -> None:
    """Checks every operation. Nothing allows a host callback: its function is not in the file."""
    if exported.ordered_effects or exported.unordered_effects:
        raise host_callback("an effect")
    module = artifact.read_module(exported)
    for operation in _operations(module.operation):
        name = operation.name
        if name in _HOST_OPERATIONS:
            raise host_callback(name)
        if name == "stablehlo.custom_call":
            name = operation.attributes["call_target_name"].value_bytes.decode(errors="replace")
            if "callback" in name.lower():
                raise host_callback(f"{name!r:.80}")
            known = _NUMERIC_CALLS.fullmatch(name) is not None
        else:
            known = name.partition(".")[0] in _DIALECTS
        if not known and not allow_unsafe_ops:
            raise InputError(
                f"the JAX computation calls {name!r:.80}, which is not known to be plain "
                "arithmetic; run it with allow_unsafe_ops=True only if you trust its author"
            )


def host_callback(cause: str) -> InputError:
    return InputError(
        f"the JAX computation calls back into the host ({cause}), which is refused; "
        "remove its pure_callback, io_callback and jax.debug calls"
    )


def _operations(root: Any) -> Iterator[Any]:
    pending = [root]
    while pending:
        operation = pending.pop()
        yield operation
        for region in operation.regions:
            pending.extend(child.operation for block in region for child in block)
