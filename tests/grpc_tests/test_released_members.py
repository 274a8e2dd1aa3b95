"""Parties of each release complete rounds with this tree's."""

import contextlib
import json
import secrets
import socket
from multiprocessing import connection

import carried_version
import either_version
import numpy as np
import pytest
from either_version import CLIENTS, MODEL, PROTOCOLS

import released

release, release_02 = released.release, released.release_02
# Each role meets each other role of the other version, and clients meet clients.
HALVES = {"server": ["hub", "ann", "cat"], "aggregator": ["agg", "bob", "dan"]}
MIXES = {
    "0.1 members": ("release", ["agg", *CLIENTS]),
    "0.1 server": ("release", ["hub"]),
    "0.1 some clients": ("release", ["ann", "cat"]),
    "0.1 all but some clients": ("release", ["hub", "agg", "bob", "dan"]),
    **{f"0.2 {role} and some clients": ("release_02", old) for role, old in HALVES.items()},
}


def free_addresses():
    with contextlib.ExitStack() as stack:
        probes = {p: stack.enter_context(socket.create_server(("127.0.0.1", 0))) for p in PROTOCOLS}
        return {p: f"127.0.0.1:{probe.getsockname()[1]}" for p, probe in probes.items()}


def plain_results():
    factors = np.arange(1, 5)
    inputs = {key: np.outer(factors, array) for key, array in MODEL.items()}
    clipped = {key: x if key == "count" else x.clip(-2, 2) for key, x in inputs.items()}
    first = sum(factors + 5)
    return [
        {key: x.sum(axis=0) for key, x in inputs.items()},
        {key: np.average(x, axis=0, weights=factors + 0.5) for key, x in clipped.items()},
        {
            "first": [first],
            "modular": [sum(factors * first) % 11],
            "bitwidth": [sum(factors)],
            "mean": [np.average(factors / 2, weights=factors)],
        },
    ]


@pytest.mark.parametrize(("version", "old"), MIXES.values(), ids=MIXES)
def test_every_protocol_sums_averages_and_computes(version, old, deployment, request):
    release = request.getfixturevalue(version)
    folder, addresses = deployment.folder, free_addresses()
    new = [name for name in ("hub", "agg", *CLIENTS) if name not in old]
    here = deployment.threads.submit(either_version.play, folder, addresses, new)
    seen = json.loads(release.run(either_version.__file__, folder, json.dumps(addresses), *old))
    seen |= here.result()
    for protocol in PROTOCOLS:
        assert [seen[f"{protocol} {name}"] for name in CLIENTS] == [[True] * 3] * 4
        results = seen[f"{protocol} hub"]
        assert [result["clipped"] for result in results] == [0, 3, 0]
        for result, plain in zip(results, plain_results(), strict=True):
            assert result["included"] == list(CLIENTS)
            assert result["value"] == {k: pytest.approx(x, abs=1e-5) for k, x in plain.items()}


@pytest.fixture(scope="module")
def call_released(release_02):
    """Calls a method of `carried_version.Parties` in a process of release 0.2."""
    key = secrets.token_hex()
    with connection.Listener(("127.0.0.1", 0), authkey=key.encode()) as listener:
        process = release_02.start(carried_version.__file__, listener.address[1], key)
        with process, listener.accept() as link:

            def call(*arguments):
                link.send(arguments)
                try:
                    return link.recv()
                except EOFError:
                    pytest.fail(process.communicate()[1])

            yield call
            if process.poll() is None:
                link.send(None)
                _, errors = process.communicate(timeout=60)
                assert process.returncode == 0, errors


@pytest.mark.parametrize(
    ("protocol", "roster", "old"),
    [
        *((protocol, True, old) for protocol in PROTOCOLS for old in HALVES.values()),
        *(("pairwise", False, old) for old in HALVES.values()),
        ("pairwise", True, "clients until they upgrade"),
    ],
)
def test_a_transport_of_ones_own_carries_a_round(protocol, roster, old, call_released, deployment):
    call_ours, saved, result = carried_version.Parties().call, {}, None

    def side(name):
        if isinstance(old, str):  # A client goes on from what its older self saved.
            return call_released if name in CLIENTS and name not in saved else call_ours
        return call_released if name in old else call_ours

    def reply(name, request):
        if name == "agg":
            return side(name)("aggregate", request)
        answer, saved[name] = side(name)("answer", name, request, saved.get(name))
        return answer

    for call in (call_ours, call_released):
        call("begin", str(deployment.folder) if roster else None)
    side("hub")("open", protocol)
    while result is None:
        replies = [(name, reply(name, request)) for name, request in side("hub")("requests")]
        result = side("hub")("advance", replies)
    factor = np.average([1, 2, 3, 4], weights=[1.5, 2.5, 3.5, 4.5])
    expected = {k: pytest.approx(x * factor, abs=1e-5) for k, x in carried_version.MODEL.items()}
    assert result == (expected, CLIENTS)


def test_a_script_that_reaches_other_code_than_the_releases_fails(release, tmp_path):
    script = tmp_path / "stray.py"
    (tmp_path / "newer.py").touch()
    script.write_text(
        f"import secure_agg\nsecure_agg.__path__.append({str(tmp_path)!r})\nimport secure_agg.newer"
    )
    with pytest.raises(AssertionError, match="secure_agg.newer.* is not the release's"):
        release.run(script)
