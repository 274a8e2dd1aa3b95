"""A plugin gives the same sum in a simulation, over a user's transport and over gRPC."""

from importlib import metadata
from types import SimpleNamespace

import pytest

import secure_agg as sa
from carrier import NAMES, TERMS, VALUES, Parties, make_keys
from deployment import Deployment
from plugins import OpaqueToy, Toy, TwiceToy, released_plugin
from secure_agg_crypto.protocols import interface


def allow(protocol, folder):
    roster = folder / "roster.toml"
    roster.write_text(roster.read_text().replace('"paillier"', f'"{protocol.name}"'))


def simulated(protocol, folder):
    return sa.secure_sum(list(VALUES.values()), terms=TERMS, protocol=protocol)


def carried(protocol, folder):
    allow(protocol, make_keys(folder))
    parties = Parties("two-server", folder)
    return parties.finish(parties.server(protocol=protocol))


def over_grpc(protocol, folder):
    with Deployment(folder, NAMES) as deployment:
        allow(protocol, folder)
        server = deployment.server(protocol=protocol, timeout=60)
        deployment.aggregator()
        for name in NAMES:
            deployment.join(name, VALUES[name])
        return server.aggregate(TERMS)


@pytest.fixture(params=[Toy, OpaqueToy, TwiceToy, released_plugin])
def plugin(request, monkeypatch):
    """Members find it by its name, as if it were installed."""
    protocol = request.param()
    point = metadata.EntryPoint(protocol.name, f"{__name__}:INSTALLED", interface.ENTRY_POINT_GROUP)
    points = metadata.EntryPoints([*metadata.entry_points(group=point.group), point])
    monkeypatch.setitem(globals(), "INSTALLED", type(protocol))
    monkeypatch.setattr(interface, "metadata", SimpleNamespace(entry_points=lambda group: points))
    yield protocol
    interface.protocol_class.cache_clear()


@pytest.mark.parametrize("loop", [simulated, carried, over_grpc])
def test_a_plugin_gives_the_exact_sum(plugin, loop, tmp_path):
    result = loop(plugin, tmp_path)
    columns = zip(*(value.tolist() for value in VALUES.values()), strict=True)
    assert result.value.tolist() == list(map(sum, columns))
    assert result.report.dropped == ()
