"""Which computations a client runs: those that its operator approved, and that keep its data in."""

import hashlib
import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from federating_strategies import compiled, serialization, values
from federating_strategies.staged.client_side import ClientProgram
from federating_strategies.staged.plan import Plan
from federating_strategies.staged.sums import MEAN, WEIGHTED_MEAN
from secure_agg._parties.computation_rounds import ClientStrategy
from secure_agg_crypto.checks import check_flag, reading
from secure_agg_crypto.encoding.arrays import ArrayEncoding
from secure_agg_crypto.errors import InputError, ProtocolError
from secure_agg_crypto.rounds.cohort import Cohort
from secure_agg_crypto.rounds.messages import Opening


class ApprovedComputations:
    def __init__(
        self,
        name: str,
        data: Any,
        approved: Iterable[str] | str,
        allow_disclosure: bool,
        allow_unsafe_ops: bool,
    ) -> None:
        self._name = name
        self._data = data
        digests = [approved] if isinstance(approved, str) else approved
        self._approved = {str(digest).strip().lower() for digest in digests}
        if not self._approved or not all(re.fullmatch("[0-9a-f]{64}", d) for d in self._approved):
            raise InputError("approved takes digests of 64 hex digits, from `secure-agg inspect`")
        self._allow_disclosure = check_flag("allow_disclosure", allow_disclosure)
        self._allow_unsafe_ops = check_flag("allow_unsafe_ops", allow_unsafe_ops)
        self._parsed: dict[str, compiled.Parsed] = {}

    def __call__(self, cohort: Cohort, arrays: Any, opening: Opening) -> ClientProgram:
        computation, public = opening.computation, b"".join(opening.public)
        if arrays is not None:
            raise ProtocolError("the server asked for arrays; this client runs computations only")
        digest = hashlib.sha256(computation).hexdigest()
        if digest not in self._approved:  # Before a byte of it is parsed.
            raise ProtocolError(f"the computation {digest} is not approved by this client")
        if digest not in self._parsed:
            loaded = serialization.computation_from_bytes(bytes(computation))
            self._parsed[digest] = compiled.parse(loaded)
        self._parsed[digest].check(self._allow_unsafe_ops)
        strategy = ClientStrategy(cohort.number_of(self._name), len(cohort), self._allow_unsafe_ops)
        with reading("the server's call"):  # No data of this client's is read in here.
            plan, derived = strategy.prepare(self._parsed[digest], public, self._data)
            least_clip, needs = _least_clip(plan, len(cohort)), plan.needs(len(cohort))
        if plan.disclosures and not self._allow_disclosure:
            labels = ", ".join(dict.fromkeys(node.label for node in plan.disclosures))
            raise ProtocolError(
                f"the computation sends this client's data in the clear ({labels}), which needs "
                "allow_disclosure=True"
            )
        program = ClientProgram(plan, cohort.names, derived)
        program.has_fixed_bounds = not strategy.takes_public_values
        program.least_clip, program.needs = least_clip, needs
        return program


def _least_clip(plan: Plan, clients: int) -> float | None:
    """Shapes may not be known yet, and do not bear on it, so each tensor counts as one number."""
    bounds = []
    for secure in (node.operation for step in plan.steps for node in step.secure):
        if secure.uri in (MEAN, WEIGHTED_MEAN) or secure.is_quantised:
            shapes = [np.zeros(0, np.int64) for _ in values.leaves(None, secure.operand)]
            bounds.append(secure.encoding(shapes, clients, ArrayEncoding)[0].least_clip)
    return min((bound for bound in bounds if bound is not None), default=None)
