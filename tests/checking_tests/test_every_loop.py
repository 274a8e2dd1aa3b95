"""A plugin gives the same sum in a simulation, over a user's transport and over gRPC."""

import types

import pytest

import secure_agg as sa
from carrier import NAMES, TERMS, VALUES, Parties, make_keys
from deployment import Deployment
from plugins import OpaqueToy, Toy, TwiceToy, released_plugin
from secure_agg_crypto.protocols import interface


def simulated(protocol, folder):
    return sa.secure_sum(list(VALUES.values()), terms=TERMS, protocol=protocol)


def carried(protocol, folder):
    parties = Parties("two-server", make_keys(folder))
    return parties.finish(parties.server(protocol=protocol))


def over_grpc(protocol, folder):
    with Deployment(folder, NAMES) as deployment:
        server = deployment.server(protocol=protocol, timeout=60)
        deployment.aggregator()
        for name in NAMES:
            deployment.join(name, VALUES[name])
        return server.aggregate(TERMS)


@pytest.fixture(params=[Toy, OpaqueToy, TwiceToy, released_plugin])
def plugin(request, monkeypatch):
    """It is the one installed protocol, so that members find it by its name."""
    protocol = request.param()
    point = types.SimpleNamespace(value=protocol.name, load=lambda: type(protocol))
    points = types.SimpleNamespace(select=lambda name: [point])
    monkeypatch.setattr(
        interface, "metadata", types.SimpleNamespace(entry_points=lambda **_: points)
    )
    interface.protocol_class.cache_clear()
    yield protocol
    interface.protocol_class.cache_clear()


@pytest.mark.parametrize("loop", [simulated, carried, over_grpc])
def test_a_plugin_gives_the_exact_sum(plugin, loop, tmp_path):
    result = loop(plugin, tmp_path)
    columns = zip(*(value.tolist() for value in VALUES.values()), strict=True)
    assert result.value.tolist() == list(map(sum, columns))
    assert result.report.dropped == ()
