"""Terms whose shapes cannot be held."""

import numpy as np
import pytest

import secure_agg as sa
from secure_agg_crypto.rounds import arrays

HUGE = np.broadcast_to(np.float64(0), (2**19, 2**20))
OPTIONS = [{"float_bound": 1}, {"l2_bound": 1}, {"float_bound": 1, "bits": 8}]
NAMES = ["x", "y", "z"]


@pytest.mark.parametrize("options", OPTIONS)
def test_python_refuses_before_the_round(deployment, options):
    terms = sa.Terms(HUGE, **options)
    for start in (
        lambda: sa.secure_sum([HUGE] * 3, **options),
        lambda: sa.secure_mean([HUGE] * 3, like=HUGE, **options),
        lambda: sa.ServerRound(terms, NAMES),
        lambda: deployment.server().aggregate(terms),
    ):
        with pytest.raises(sa.InputError, match="GiB of memory"):
            start()


@pytest.mark.parametrize(
    ("shape", "cause"), [(HUGE.shape, "memory"), ([2**70], "limit"), ([0, 2**62, 2**62], "limit")]
)
def test_a_client_refuses_a_servers_shapes(monkeypatch, shape, cause):
    terms = sa.Terms(np.zeros(2), float_bound=1)
    described = arrays.describe_terms(terms) | {"like": ["array", "float64", shape, False]}
    monkeypatch.setattr(arrays, "describe_terms", lambda _: described)
    request = dict(sa.ServerRound(terms, NAMES).requests())["x"]
    with pytest.raises(sa.ProtocolError, match=cause):
        sa.ClientRound("x", lambda _: np.zeros(2)).answer(request)


def test_many_tensors_share_the_limit():
    with pytest.raises(sa.InputError, match="over the limit"):
        sa.Terms([HUGE, HUGE], float_bound=1)


@pytest.mark.parametrize("options", OPTIONS)
def test_commands_refuse_before_the_round(cli, deployment, options):
    sa.Terms(HUGE, **options).save("t.toml")
    np.save("a.npy", np.zeros(2))
    terms, address = ("--terms", "t.toml"), deployment.address
    hub, ann = (("--roster", deployment.roster, "--key", deployment.key(x)) for x in ("hub", "ann"))
    assert "549,755,813,888 values" in cli("terms", "--from", "t.toml").out
    assert cli("check", *terms, "a.npy").refuses("t.toml", "GiB of memory")
    assert cli("serve", *hub, "--listen", address, *terms, "--out", "o.npy").refuses("of memory")
    assert cli("join", *ann, "--connect", address, *terms, "a.npy").refuses("does not fit")
