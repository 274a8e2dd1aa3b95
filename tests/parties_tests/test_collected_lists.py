"""A long list of numbers is held as one array, and must still do all that a short one does."""

import numpy as np
import pytest

import secure_agg as sa
from collected import Parties
from deployment import CLIENTS

pytestmark = pytest.mark.parametrize("size", [255, 256])


@pytest.mark.parametrize("protocol", ["two-server", "prio3"])
def test_a_total(deployment, size, protocol):
    ballot = [1] + [0] * (size - 1)
    terms = sa.Terms(
        {"vote": ballot, "more": ballot}, name="May", max_input=1, max_total={"vote": 1}
    )
    values = dict.fromkeys(CLIENTS, {"vote": ballot, "more": [1] * size})  # noqa: RUF024
    result = Parties(deployment, terms, protocol=protocol).collect(values)
    assert result.value == {"vote": [4 * x for x in ballot], "more": [4] * size}


def test_updates_under_terms_from_a_file(deployment, size, tmp_path):
    model = [i / 256 for i in range(size)]
    terms = sa.Terms(model, name="May", mean=True, updates=True, float_bound=1)
    terms.save(tmp_path / "terms.toml")
    parties, loaded = (
        Parties(deployment, terms, broadcast=model),
        sa.Terms.load(tmp_path / "terms.toml"),
    )
    for name in CLIENTS:
        parties.open().add(parties.submit(name, [x + 0.5 for x in model], terms=loaded))
    np.testing.assert_allclose(parties.finish().value, np.add(model, 0.5), atol=1e-9)


def test_records(deployment, size):
    privacy = sa.Privacy(50, 1e-5, sampling_rate=0.5)
    terms = sa.Terms([0.0] * size, name="May", l2_bound=1, privacy=privacy)
    records = sa.Records(400, lambda at: [np.full(len(at), float(i == 3)) for i in range(size)])
    total = Parties(deployment, terms).collect(dict.fromkeys(CLIENTS, records)).value
    assert np.abs(np.array(total) - 800 * (np.arange(size) == 3)).max() < 150
