"""Prio3 itself (the draft's "Specification"), with one proof, on the bytes of its messages."""

import abc
import enum
import functools
import hmac
import struct
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from secure_agg_crypto.checks import check_integer
from secure_agg_crypto.errors import InputError, ProtocolError
from secure_agg_crypto.primitives.keys import Secret
from secure_agg_crypto.prio3 import xof
from secure_agg_crypto.prio3.field import Elements, zeros
from secure_agg_crypto.prio3.flp import Flp, Valid
from secure_agg_crypto.prio3.xof import SEED_SIZE

AggResult = TypeVar("AggResult", int, list[int])
VERSION = 18
_PROOFS = b"\x01"
_DST = struct.Struct(">BBIH")


class Usage(enum.IntEnum):
    MEAS_SHARE = 1
    PROOF_SHARE = 2
    JOINT_RANDOMNESS = 3
    PROVE_RANDOMNESS = 4
    QUERY_RANDOMNESS = 5
    JOINT_RAND_SEED = 6
    JOINT_RAND_PART = 7


class VerifyState(Secret):
    """What an aggregator keeps between `verify_init` and `verify_next`."""

    def __init__(self, out_share: bytes, joint_rand_seed: bytes) -> None:
        self.out_share, self.joint_rand_seed = out_share, joint_rand_seed


class Vdaf(abc.ABC, Generic[AggResult]):
    """The steps that all five variants share.

    Attributes:
        SHARES: The number of aggregators.
        NONCE_SIZE: The bytes of a report's nonce.
        RAND_SIZE: The secret random bytes that `shard` takes.
        VERIFY_KEY_SIZE: The bytes of the key that the aggregators share.
    """

    ID: ClassVar[int]
    NONCE_SIZE: ClassVar[int] = 16
    VERIFY_KEY_SIZE: ClassVar[int] = SEED_SIZE

    def __init__(self, shares: int, valid: Valid) -> None:
        self.SHARES = check_integer("shares", shares, least=2, most=255)
        self._valid, self._field, self._flp = valid, valid.field, Flp(valid)
        # Without joint randomness, a blind, a part and the verifier message are all empty.
        self._message_size = SEED_SIZE if valid.joint_rand_len else 0
        self.RAND_SIZE = self.SHARES * (SEED_SIZE + self._message_size)
        self._public_share_size = self.SHARES * self._message_size
        element = self._field.encoded_size
        self._verifier_share_size = self._flp.verifier_len * element + self._message_size
        self._output_size = valid.output_len * element

    def shard(
        self, ctx: bytes, measurement: Any, nonce: bytes, rand: bytes
    ) -> tuple[bytes, list[bytes]]:
        """At a client: splits a measurement, and proves that it is valid.

        Args:
            ctx: Names the application and the task. All parties give the same.
            measurement: What the variant takes.
            nonce: `NONCE_SIZE` random bytes, new for each report.
            rand: `RAND_SIZE` secret random bytes, new for each report.

        Returns:
            The public share, and an input share for each aggregator, which no other may see.

        Raises:
            InputError: The measurement is not valid, or an argument has the wrong size.
        """
        nonce = _sized("the nonce", nonce, self.NONCE_SIZE, InputError)
        rand = _sized("rand", rand, self.RAND_SIZE, InputError)
        return self._shard_unchecked(_context(ctx), self._valid.check(measurement), nonce, rand)

    def verify_init(
        self,
        verify_key: bytes,
        ctx: bytes,
        agg_id: int,
        nonce: bytes,
        public_share: bytes,
        input_share: bytes,
    ) -> tuple[VerifyState, bytes]:
        """At each aggregator: queries its share of a report. Do so once for each nonce.

        Args:
            verify_key: `VERIFY_KEY_SIZE` random bytes that the aggregators share. They fix it
                before they see a report, and hide it from clients.
            ctx: As for `shard`.
            agg_id: This aggregator's place, from 0 for the leader.
            nonce: The report's.
            public_share: The report's.
            input_share: This aggregator's.

        Returns:
            A state to keep, and a verifier share for the other aggregators.

        Raises:
            InputError: The key or the place is wrong.
            ProtocolError: A part of the report is malformed.
        """
        verify_key = _sized("verify_key", verify_key, self.VERIFY_KEY_SIZE, InputError)
        agg_id = check_integer("agg_id", agg_id, least=0, most=self.SHARES - 1)
        ctx, nonce = _context(ctx), _sized("the nonce", nonce, self.NONCE_SIZE)
        public_share = _sized("the public share", public_share, self._public_share_size)
        input_share = _sized("the input share", input_share, self._input_share_size(agg_id))
        meas, proof, blind = self._expand_input_share(ctx, agg_id, input_share)

        part = self._joint_rand_part(ctx, agg_id, blind, meas, nonce)
        start = agg_id * len(part)
        parts = public_share[:start], part, public_share[start + len(part) :]
        corrected_seed = self._joint_rand_seed(ctx, parts)

        query_rand = self._expand(
            verify_key, Usage.QUERY_RANDOMNESS, ctx, _PROOFS + nonce, self._flp.query_rand_len
        )
        joint_rand = self._joint_rand(ctx, corrected_seed)
        verifier = self._flp.query(meas, proof, query_rand, joint_rand, self.SHARES)
        state = VerifyState(self._encode(self._valid.truncate(meas)), corrected_seed)
        return state, self._encode(verifier) + part

    def verifier_shares_to_message(self, ctx: bytes, verifier_shares: Sequence[bytes]) -> bytes:
        """Decides a report's proof.

        Args:
            ctx: As for `shard`.
            verifier_shares: Each aggregator's, in order.

        Returns:
            The verifier message, for each aggregator's `verify_next`.

        Raises:
            ProtocolError: The proof fails, or a share is malformed or missing.
        """
        ctx, size = _context(ctx), self._verifier_share_size
        shares = self._one_each("verifier share", verifier_shares, size)
        end = size - self._message_size
        verifier = self._add("a verifier share", (x[:end] for x in shares), self._flp.verifier_len)
        if not self._flp.decide(verifier):
            raise ProtocolError("the proof failed")
        return self._joint_rand_seed(ctx, [share[end:] for share in shares])

    def verify_next(self, ctx: bytes, state: VerifyState, message: bytes) -> bytes:
        """At each aggregator: the last check. Add a report only if it passes at all of them.

        Args:
            ctx: As for `shard`.
            state: From `verify_init`.
            message: From `verifier_shares_to_message`.

        Returns:
            This aggregator's output share.

        Raises:
            ProtocolError: The client's joint randomness is not that of its shares.
        """
        if not isinstance(state, VerifyState):
            raise InputError(f"state must come from verify_init, found {type(state).__name__}")
        message = _sized("the verifier message", message, self._message_size)
        if not hmac.compare_digest(message, state.joint_rand_seed):
            raise ProtocolError("the joint randomness check failed")
        return state.out_share

    def aggregate(self, out_shares: Iterable[bytes]) -> bytes:
        """At each aggregator: adds its output shares.

        Args:
            out_shares: Of the reports that all accepted. Earlier aggregate shares may be included.

        Returns:
            This aggregator's aggregate share.

        Raises:
            ProtocolError: A share is malformed.
        """
        shares = (_sized("an output share", x, self._output_size) for x in out_shares)
        return self._encode(self._add("an output share", shares, self._valid.output_len))

    def unshard(self, agg_shares: Sequence[bytes], num_measurements: int) -> AggResult:
        """At the collector: gives the result.

        Args:
            agg_shares: Each aggregator's, of the same reports.
            num_measurements: How many reports those are.

        Returns:
            The sum of the measurements, or the count in each bucket.

        Raises:
            InputError: So many measurements could add up past the field's modulus.
            ProtocolError: A share is malformed or missing, or a total is too large for so many.
        """
        largest = self._valid.largest
        most = (self._field.modulus - 1) // largest
        count = check_integer("num_measurements", num_measurements, least=0, most=most)
        shares = self._one_each("aggregate share", agg_shares, self._output_size)
        totals = self._field.ints(self._add("an aggregate share", shares, self._valid.output_len))
        if max(totals) > count * largest:
            raise ProtocolError(f"the aggregate shares give a total that no {count} reports could")
        return self._decode(totals)

    @abc.abstractmethod
    def _decode(self, totals: list[int]) -> AggResult: ...

    def _shard_unchecked(
        self, ctx: bytes, numbers: NDArray[np.uint64], nonce: bytes, rand: bytes
    ) -> tuple[bytes, list[bytes]]:
        """`rand` is each helper's input share, then the leader's blind, then the prover's seed."""
        field, size = self._field, self._input_share_size(1)
        *helpers, own = (rand[start : start + size] for start in range(0, len(rand), size))
        leader_blind, prove_seed = own[:-SEED_SIZE], own[-SEED_SIZE:]

        leader_meas = meas = self._valid.encode(numbers)
        parts, helper_proofs = [], []
        for agg_id, input_share in enumerate(helpers, 1):
            meas_share, proof_share, blind = self._expand_input_share(ctx, agg_id, input_share)
            leader_meas = field.subtract(leader_meas, meas_share)
            parts.append(self._joint_rand_part(ctx, agg_id, blind, meas_share, nonce))
            helper_proofs.append(proof_share)
        parts.insert(0, self._joint_rand_part(ctx, 0, leader_blind, leader_meas, nonce))

        prove_rand = self._expand(
            prove_seed, Usage.PROVE_RANDOMNESS, ctx, _PROOFS, self._flp.prove_rand_len
        )
        joint_rand = self._joint_rand(ctx, self._joint_rand_seed(ctx, parts))
        proof = self._flp.prove(meas, prove_rand, joint_rand)
        leader_proof = functools.reduce(field.subtract, helper_proofs, proof)
        leader = field.encode_vec(leader_meas), field.encode_vec(leader_proof), leader_blind
        return b"".join(parts), [b"".join(leader), *helpers]

    def _input_share_size(self, agg_id: int) -> int:
        elements = self._valid.meas_len + self._flp.proof_len
        return (SEED_SIZE if agg_id else elements * self._field.encoded_size) + self._message_size

    def _expand_input_share(
        self, ctx: bytes, agg_id: int, input_share: bytes
    ) -> tuple[Elements, Elements, bytes]:
        """An aggregator's share of the measurement, its share of the proof, and its blind."""
        meas_len, end = self._valid.meas_len, len(input_share) - self._message_size
        if agg_id == 0:
            elements = self._field.decode_vec(memoryview(input_share)[:end], "the input share")
            return elements[:meas_len], elements[meas_len:], input_share[end:]
        seed, place = input_share[:end], bytes([agg_id])
        return (
            self._expand(seed, Usage.MEAS_SHARE, ctx, place, meas_len),
            self._expand(seed, Usage.PROOF_SHARE, ctx, _PROOFS + place, self._flp.proof_len),
            input_share[end:],
        )

    def _joint_rand_part(
        self, ctx: bytes, agg_id: int, blind: bytes, meas_share: Elements, nonce: bytes
    ) -> bytes:
        if not self._valid.joint_rand_len:
            return b""
        dst, encoded = self._dst(Usage.JOINT_RAND_PART, ctx), self._field.encode_vec(meas_share)
        return xof.derive_seed(blind, dst, bytes([agg_id]) + nonce, encoded)

    def _joint_rand_seed(self, ctx: bytes, parts: Iterable[bytes]) -> bytes:
        if not self._valid.joint_rand_len:
            return b""
        dst = self._dst(Usage.JOINT_RAND_SEED, ctx)
        return xof.derive_seed(bytes(SEED_SIZE), dst, b"".join(parts))

    def _joint_rand(self, ctx: bytes, seed: bytes) -> Elements:
        if not (length := self._valid.joint_rand_len):
            return zeros(0)
        return self._expand(seed, Usage.JOINT_RANDOMNESS, ctx, _PROOFS, length)

    def _expand(
        self, seed: bytes, usage: Usage, ctx: bytes, binder: bytes, length: int
    ) -> Elements:
        return xof.expand_into_vec(self._field, seed, self._dst(usage, ctx), binder, length)

    def _dst(self, usage: Usage, ctx: bytes) -> bytes:
        return _DST.pack(VERSION, 0, self.ID, usage) + ctx

    def _one_each(self, what: str, shares: Sequence[bytes], size: int) -> list[bytes]:
        if len(shares) != self.SHARES:
            raise ProtocolError(f"expected {self.SHARES} {what}s, found {len(shares)}")
        return [_sized(f"each {what}", share, size) for share in shares]

    def _add(self, what: str, shares: Iterable[bytes], length: int) -> Elements:
        total = zeros(length)
        for share in shares:
            self._field.add(total, self._field.decode_vec(share, what), total)
        return total

    def _encode(self, vector: Elements) -> bytes:
        return bytes(self._field.encode_vec(vector))


def _sized(what: str, data: object, size: int, error: type[Exception] = ProtocolError) -> bytes:
    if len(data := _bytes(what, data)) != size:
        raise error(f"{what} must have {size} bytes, found {len(data)}")
    return data


def _context(ctx: object) -> bytes:
    if len(ctx := _bytes("ctx", ctx)) > (most := xof.MAX_DST - _DST.size):
        raise InputError(f"ctx may have {most} bytes, found {len(ctx)}")
    return ctx


def _bytes(what: str, data: object) -> bytes:
    if not isinstance(data, bytes | bytearray | memoryview):
        raise InputError(f"{what} must be bytes, found {type(data).__name__}")
    return bytes(data)
