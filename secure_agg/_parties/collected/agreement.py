"""What every party of a collection works out for itself, from the roster and the named terms."""

import dataclasses
import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from secure_agg._parties.credentials import Credentials
from secure_agg._parties.opened_round import RoundContent, RoundName, plan_round
from secure_agg_crypto.encoding.arrays import ArrayEncoding
from secure_agg_crypto.errors import InputError, Option
from secure_agg_crypto.parties import SERVER
from secure_agg_crypto.primitives.derivation import Label, digest
from secure_agg_crypto.privacy.accounting import least_survivors
from secure_agg_crypto.protocols.context import Context
from secure_agg_crypto.protocols.interface import Protocol, resolve
from secure_agg_crypto.rounds.arrays import ArrayProgram
from secure_agg_crypto.rounds.cohort import Cohort
from secure_agg_crypto.rounds.messages import Opening
from secure_agg_crypto.rounds.plan import COLLECTED, RoundPlan, chain, hash_of
from secure_agg_crypto.rounds.sealed import Sealer
from secure_agg_crypto.rounds.steps import SumSpec
from secure_agg_crypto.structure import blocks
from secure_agg_crypto.structure.tensors import Array
from secure_agg_crypto.terms.fingerprints import fingerprint
from secure_agg_crypto.terms.terms import Terms


class Agreement:
    """A party's view of one collection, before the protocol and the starting model are known."""

    def __init__(self, terms: Terms, own: Credentials) -> None:
        if not isinstance(terms, Terms):
            raise InputError(f"expected Terms(like, ...), found {type(terms).__name__}")
        if not terms.name:
            raise InputError(
                "a collection is known by the name of its terms; give them a ", Option("name")
            )
        self.terms, self.own = terms, own
        self.fingerprint = fingerprint(terms)
        self.cohort = Cohort.of_roster(own.roster)
        self.sealer = Sealer(own.roster, terms, own.keyring())
        self.name = round_name(terms.name)

    def encoding(self) -> ArrayEncoding:
        return ArrayEncoding(self.terms, len(self.cohort), by_key=True)

    def stated(self) -> dict[str, str]:
        """How a receipt or a signed result names the collection."""
        roster = self.own.roster.fingerprint
        return {"name": self.terms.name, "terms": self.fingerprint, "roster": roster}

    def agreed(self, starting_model: str) -> bytes:
        return digest(Label.COLLECTION, self.fingerprint, starting_model)

    def context_at_aggregator(self, protocol: Protocol, starting_model: str) -> Context:
        """The aggregator holds no model, and takes the server's word for its hash."""
        privacy, clients = self.terms.privacy, len(self.cohort)
        limits = least_survivors(privacy, clients), privacy.max_corrupt if privacy else 0
        settled = self.cohort.settle(_one_message(protocol), *limits)
        opening = Opening(*self.name, b"", agreed=self.agreed(starting_model))
        return _context(RoundPlan.opened(self.cohort, settled, opening, b""), self.encoding())


class CollectedRound:
    """The round of a collection, as the server and each client open it."""

    def __init__(
        self, agreement: Agreement, protocol: Protocol | str | None, broadcast: Any
    ) -> None:
        terms, cohort = agreement.terms, agreement.cohort
        if broadcast is not None and not terms.updates:
            raise InputError("in a collection, a starting model is only for terms with updates")
        if protocol is None:
            protocol = "two-server" if agreement.own.roster.aggregator else "all-or-nothing"
        chosen = _one_message(resolve(protocol))
        program = ArrayProgram(terms, len(cohort), broadcast)
        program.encoding = agreement.encoding()
        start = program.starting_model
        if start and agreement.own.party == SERVER:  # Its caller may train on until the close.
            start = program.starting_model = start.copy()
        self.starting_model = digest_of_tensors(start.by_tensor()) if start else ""
        self.content = dataclasses.replace(
            RoundContent.of_arrays(program), agreed=agreement.agreed(self.starting_model)
        )
        self.plan, self.opening = plan_round(
            self.content, cohort, chosen, agreement.name, require_all=False, list_cohort=False
        )
        self.protocol = self.plan.protocol
        self.context = _context(self.plan, program.encoding)
        self.upload_bytes = self.protocol.max_payload(self.context)
        self.working_bytes = program.encoding.working_bytes

    def described(self) -> dict[str, object]:
        """What a message says of its round, so that a mismatch can be explained."""
        return {"protocol": self.protocol.description, "starting_model": self.starting_model}


def round_name(name: str) -> RoundName:
    """It follows from the name alone, so that a name is used once whatever else changes."""
    return RoundName(digest(Label.COLLECTION, name)[:16], COLLECTED, b"")


def round_id_of(name: str) -> str:
    return Opening(*round_name(name), b"").round_id


def digest_of_tensors(tensors: Mapping[str, Array]) -> str:
    """SHA-256 over each path in sorted order, with its dtype, shape and little-endian bytes."""
    hashed = hashlib.sha256()
    for path, array in sorted(tensors.items()):
        hashed.update(digest(Label.CONTENT, path, array.dtype.name, *array.shape))
        for block in blocks.of([array]):
            hashed.update(np.ascontiguousarray(block).view(np.uint8).data)
    return hashed.hexdigest()


def _one_message(protocol: Protocol) -> Protocol:
    if not protocol.speaks_once:
        raise InputError(
            f"the {protocol.name} protocol cannot serve a collection: its clients need more than "
            "one message, or a key from the server; use all-or-nothing, two-server or prio3"
        )
    return protocol


def _context(plan: RoundPlan, encoding: ArrayEncoding) -> Context:
    return plan.context(0, SumSpec.of(encoding), chain(b"", hash_of([b""])))
