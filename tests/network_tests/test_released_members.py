"""Parties at release a7cbe47 complete rounds with this tree's."""

import contextlib
import json
import socket

import either_version
import numpy as np
import pytest
from either_version import CLIENTS, MODEL, PROTOCOLS

import released

release = released.release
RELEASED_PARTIES = {
    "members": ["agg", *CLIENTS],
    "server": ["hub"],
    "some clients": ["ann", "cat"],
    "all but some clients": ["hub", "agg", "bob", "dan"],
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


@pytest.mark.parametrize("old", RELEASED_PARTIES.values(), ids=RELEASED_PARTIES)
def test_every_protocol_sums_averages_and_computes(old, release, deployment):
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


def test_a_script_that_reaches_other_code_than_the_releases_fails(release, tmp_path):
    script = tmp_path / "stray.py"
    (tmp_path / "newer.py").touch()
    script.write_text(
        f"import secure_agg\nsecure_agg.__path__.append({str(tmp_path)!r})\nimport secure_agg.newer"
    )
    with pytest.raises(AssertionError, match="secure_agg.newer.* is not the release's"):
        release.run(script)
