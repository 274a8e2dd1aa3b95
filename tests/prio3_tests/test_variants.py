"""`secure_agg.prio3` beyond the draft's vectors: other sizes, false reports and bad arguments."""

import random

import numpy as np
import pytest

import secure_agg as sa
from secure_agg import prio3
from secure_agg_crypto.vectors import kernel

KEY, CTX, NONCE = bytes(range(32)), b"test", bytes(16)
EXAMPLES = {
    "count": (prio3.Prio3Count(2), 1),
    "sum": (prio3.Prio3Sum(2, 100), 77),
    "vector": (prio3.Prio3SumVec(2, 5, 6), [6, 0, 3, 4, 1]),
    "histogram": (prio3.Prio3Histogram(3, 9), 8),
    "multihot": (prio3.Prio3MultihotCountVec(2, 6, 2), [0, 1, 0, 0, 1, 0]),
}
each_variant = pytest.mark.parametrize(("vdaf", "valid"), EXAMPLES.values(), ids=EXAMPLES)


def shard(vdaf, measurement, seed=0):
    return vdaf.shard(CTX, measurement, NONCE, random.Random(seed).randbytes(vdaf.RAND_SIZE))


def verify(vdaf, public, shares, carry=lambda data: data):
    """Every message passes through `carry`."""
    started = [
        vdaf.verify_init(KEY, CTX, i, NONCE, carry(public), carry(x)) for i, x in enumerate(shares)
    ]
    message = vdaf.verifier_shares_to_message(CTX, [carry(share) for _, share in started])
    return [vdaf.verify_next(CTX, state, carry(message)) for state, _ in started]


def result(vdaf, measurements):
    outputs = [verify(vdaf, *shard(vdaf, x, seed)) for seed, x in enumerate(measurements)]
    return vdaf.unshard([vdaf.aggregate(own) for own in zip(*outputs, strict=True)], len(outputs))


@pytest.mark.parametrize("seed", range(25))
def test_any_sizes_give_the_exact_result(seed):
    draw = random.Random(seed)
    shares, length = draw.randint(2, 4), draw.randint(1, 70)
    chunk = draw.choice([None, 1, draw.randint(1, 100)])
    top = draw.choice([1, 2, 255, 256, draw.getrandbits(64), 2**63, 2**64 - 1])
    half = (1 << top.bit_length() - 1) - 1
    rows = [draw.choices([0, half, half + 1, top, draw.randint(0, top)], k=length) for _ in "abc"]
    vdaf = prio3.Prio3SumVec(shares, length, top, chunk)
    assert result(vdaf, rows) == [*map(sum, zip(*rows, strict=True))]
    small = [x // 4 for x, *_ in rows]
    assert result(prio3.Prio3Sum(shares, top // 4 + 1), small) == sum(small)
    buckets = [0, length - 1, draw.randrange(length)]
    vdaf = prio3.Prio3Histogram(shares, length, chunk)
    assert result(vdaf, buckets) == [*map(buckets.count, range(length))]
    most = draw.randint(1, length)
    picks = [draw.sample(range(length), k) for k in (0, most, draw.randint(0, most))]
    rows = [[i in pick for i in range(length)] for pick in picks]
    vdaf = prio3.Prio3MultihotCountVec(shares, length, most, chunk)
    assert result(vdaf, rows) == [*map(sum, zip(*rows, strict=True))]


@pytest.mark.skipif(not kernel.LEVELS, reason="the kernel is not built")
def test_a_large_report_has_the_same_bytes_without_the_kernel(monkeypatch):
    vdaf, values = prio3.Prio3SumVec(2, 300, 1000), np.arange(300) * 3

    def transcript():
        messages = []
        verify(vdaf, *shard(vdaf, values), lambda data: messages.append(data) or data)
        return messages

    compiled = transcript()
    monkeypatch.setattr(kernel, "level", lambda: None)
    assert transcript() == compiled


@pytest.mark.parametrize(
    ("name", "numbers"),
    [
        *(("count", [x]) for x in (2, 2**64 - 2**32)),
        *(("sum", [x]) for x in (101, 128, 2**40)),
        *(("vector", [0, 0, 0, 0, x]) for x in (7, 8, 2**64 - 1)),
        ("histogram", [9]),
        ("multihot", [1, 1, 1, 0, 0, 0]),
        ("multihot", [2, 0, 0, 0, 0, 0]),
        ("multihot", [2**64 - 4, 5, 0, 0, 0, 0]),
    ],
)
def test_a_faithful_proof_of_an_invalid_measurement_fails(name, numbers):
    vdaf, _ = EXAMPLES[name]
    rand = random.Random(0).randbytes(vdaf.RAND_SIZE)
    report = vdaf._shard_unchecked(CTX, np.array(numbers, np.uint64), NONCE, rand)
    with pytest.raises(sa.ProtocolError, match="the proof failed"):
        verify(vdaf, *report)


def damaged(draw, data):
    place = draw.randrange(len(data) + 1)
    return draw.choice(
        [
            data[:place],
            data + draw.randbytes(draw.choice([1, 8, 16, 32])),
            draw.randbytes(len(data)),
            b"\xff" * len(data),
            bytes(x ^ (i == place) << draw.randrange(8) for i, x in enumerate(data)),
        ]
    )


@each_variant
def test_a_damaged_message_never_changes_the_result(vdaf, valid):
    """An aggregator ignores its own part of the public share, so a few pass, unchanged."""
    report, refused = shard(vdaf, valid), 0
    expected = verify(vdaf, *report)
    for seed in range(300):
        draw = random.Random(seed)
        turns = iter(draw.sample([1] + [0] * (4 * vdaf.SHARES - 1), 4 * vdaf.SHARES))
        try:
            found = verify(vdaf, *report, lambda x: damaged(draw, x) if next(turns) else x)  # noqa: B023
            assert found == expected
        except sa.ProtocolError:
            refused += 1
    assert refused > 140


@each_variant
def test_lengths_and_encodings_are_checked_first(vdaf, valid):
    public, shares = shard(vdaf, valid)
    (_, verifier), (output, *others) = (
        vdaf.verify_init(KEY, CTX, 0, NONCE, public, shares[0]),
        verify(vdaf, public, shares),
    )
    modulus = 2**128 - 7 * 2**66 + 1 if public else 2**64 - 2**32 + 1
    beyond = modulus.to_bytes(modulus.bit_length() // 8, "little")
    decoders = [
        (shares[0], lambda x: vdaf.verify_init(KEY, CTX, 0, NONCE, public, x)),
        (verifier, lambda x: vdaf.verifier_shares_to_message(CTX, [x] * vdaf.SHARES)),
        (output, lambda x: vdaf.aggregate([x])),
        (output, lambda x: vdaf.unshard([x, *others], 1)),
    ]
    for good, decode in decoders:
        with pytest.raises(sa.ProtocolError, match="not below the field's modulus"):
            decode(beyond + good[len(beyond) :])
        for wrong in (b"", good[:-1], good + bytes(16)):
            with pytest.raises(sa.ProtocolError, match=f"must have {len(good)} bytes"):
                decode(wrong)
    with pytest.raises(sa.ProtocolError, match=f"expected {vdaf.SHARES} verifier shares, found 1"):
        vdaf.verifier_shares_to_message(CTX, [verifier])
    with pytest.raises(sa.ProtocolError, match="a total that no 1 reports could"):
        vdaf.unshard([output] * vdaf.SHARES, 1)


@each_variant
def test_a_report_holds_only_for_its_context(vdaf, valid):
    report = vdaf.shard(b"other", valid, NONCE, bytes(vdaf.RAND_SIZE))
    with pytest.raises(sa.ProtocolError, match="the proof failed"):
        verify(vdaf, *report)


@pytest.mark.parametrize(
    ("name", "measurement"),
    [
        *(("count", x) for x in (2, -1, 0.5, 1.0, "1", None, [1], [], 10**5000)),
        *(("sum", x) for x in (101, np.int8(-1), 2**64)),
        *(("histogram", x) for x in (9, -1)),
        *(("vector", [1, 1, 1, 1, x]) for x in (7, -1, 2**64, 1.0, [1], None)),
        *(("vector", x) for x in ([1] * 4, np.ones(5), np.ones((1, 5), int), b"11111", 1)),
        ("vector", np.ma.masked_equal(np.arange(5), 2)),
        ("multihot", [2, 0, 0, 0, 0, 0]),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_an_invalid_measurement_is_refused_unquoted(name, measurement):
    with pytest.raises(sa.InputError, match=r"^the measurement must be [\w ]+ from 0 to \d+$"):
        shard(EXAMPLES[name][0], measurement)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: prio3.Prio3Count(1), "shares must be from 2 to 255"),
        (lambda: prio3.Prio3Sum(2, 2**64 - 1), "max_measurement must be from 1"),
        (lambda: prio3.Prio3SumVec(2, 2**21, 2**8), "length must be from 1 to 1864135"),
        (lambda: prio3.Prio3Histogram(2, 10**12), "length must be from 1 to 16777216"),
        (lambda: prio3.Prio3Histogram(2, 4, 0), "chunk_length must be from 1"),
        (lambda: prio3.Prio3MultihotCountVec(2, 3, 4), "max_weight must be from 1 to 3"),
        (lambda: prio3.Prio3Count(2).shard("text", 1, NONCE, bytes(64)), "ctx must be bytes"),
        (lambda: prio3.Prio3Count(2).shard(bytes(2**16), 1, NONCE, bytes(64)), "ctx may have"),
        (lambda: prio3.Prio3Count(2).shard(CTX, 1, NONCE, bytes(32)), "rand must have 64"),
        (lambda: prio3.Prio3Count(2).verify_init(b"", CTX, 0, NONCE, b"", b""), "verify_key"),
        (lambda: prio3.Prio3Count(2).verify_init(KEY, CTX, 2, NONCE, b"", b""), "agg_id"),
        (lambda: prio3.Prio3Count(2).verify_next(CTX, None, b""), "from verify_init"),
        (lambda: prio3.Prio3Sum(2, 2**63).unshard([bytes(8)] * 2, 2), "num_measurements .* to 1,"),
    ],
)
def test_a_wrong_argument_is_named(call, message):
    with pytest.raises(sa.InputError, match=message):
        call()


def test_a_state_shows_no_share():
    vdaf, valid = EXAMPLES["vector"]
    public, shares = shard(vdaf, valid)
    state, _ = vdaf.verify_init(KEY, CTX, 1, NONCE, public, shares[1])
    assert repr(state) == "VerifyState(<secret>)"
