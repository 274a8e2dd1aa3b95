import federated_language as fl
import numpy as np
import pytest

import secure_agg as sa

STRUCT = fl.to_type({"w": fl.TensorType(np.float32, [2]), "tag": np.str_, "n": [np.int64]})
VALUE = {"w": [1.5, -2], "tag": "private words", "n": [2**60]}
PAIRS = [(0, "server"), ("server", 0), (3, "aggregator"), ("aggregator", "server")]


@pytest.fixture(params=[sa.BoxChannel, sa.PlaintextChannel])
def channel(request):
    return sa.ChannelGrid({(fl.CLIENTS, fl.SERVER): request.param})[fl.SERVER, fl.CLIENTS]


@pytest.mark.parametrize(("sender", "recipient"), PAIRS)
def test_a_struct_moves_with_its_type(sender, recipient):
    placements = ["clients" if isinstance(party, int) else party for party in (sender, recipient)]
    channel = sa.ChannelGrid()[tuple(placements)]
    packet = channel.send(VALUE, STRUCT, sender, recipient)
    assert b"private" not in packet
    value, type_spec = channel.receive(packet, sender, recipient)
    assert type_spec.is_equivalent_to(STRUCT)
    assert (value["w"].tolist(), value["tag"], value["n"]) == (
        [1.5, -2],
        b"private words",
        (2**60,),
    )


def test_one_to_many_and_many_to_one(channel):
    packets = channel.broadcast(7, np.int32, "server", range(3))
    assert len(set(packets.values())) == 3
    got = {c: channel.receive(packet, "server", c)[0] for c, packet in packets.items()}
    replies = {c: channel.send(value + c, np.int32, c, "server") for c, value in got.items()}
    assert [value for value, _ in channel.gather(replies, "server").values()] == [7, 8, 9]


def test_tampered_truncated_reflected_misrouted_and_replayed_packets(channel):
    packet = channel.send(VALUE, STRUCT, 0, "server")
    spoilt = [packet[:i] + bytes([packet[i] ^ 1]) + packet[i + 1 :] for i in range(len(packet))]
    for bad in [*spoilt, *(packet[:size] for size in range(len(packet)))]:
        with pytest.raises(sa.ProtocolError):
            channel.receive(bad, 0, "server")
    for route in (("server", 0), (1, "server")):
        with pytest.raises(sa.ProtocolError, match="misrouted"):
            channel.receive(packet, *route)
    assert channel.receive(packet, 0, "server")[0]["n"] == (2**60,)
    with pytest.raises(sa.ProtocolError, match="replayed"):
        channel.receive(packet, 0, "server")


def test_a_channel_joins_its_own_placements_only(channel):
    with pytest.raises(sa.InputError, match="joins clients and server"):
        channel.send(1, np.int32, 0, "aggregator")


def test_a_grid_that_shows_the_server_the_aggregators_mail_is_refused():
    with pytest.raises(sa.InputError, match="pass through the server"):
        sa.ChannelGrid({("aggregator", fl.CLIENTS): sa.PlaintextChannel})


def test_keys_from_a_roster(deployment):
    def end(name, session="round 1"):
        grid = sa.ChannelGrid(
            roster=deployment.roster, keys=[deployment.key(name)], session=session
        )
        return grid["clients", "server"]

    packet = end("bob").send(5, np.int32, 1, "server")
    assert end("hub").receive(packet, 1, "server")[0] == 5
    with pytest.raises(sa.ProtocolError, match="another context"):
        end("hub", "round 2").receive(packet, 1, "server")
    with pytest.raises(sa.InputError, match="client 0 is not held here"):
        end("bob").send(5, np.int32, 0, "server")


def test_the_strategy_moves_its_values_through_the_grid():
    routes = []

    class Watched(sa.BoxChannel):
        spoil = False

        def protect(self, sender, recipient, data):
            routes.append((sender, recipient))
            return super().protect(sender, recipient, data)[: -1 if self.spoil else None]

    @fl.federated_computation(fl.FederatedType(np.int32, fl.SERVER))
    def there_and_back(x):
        return fl.federated_sum(fl.federated_broadcast(x))

    with sa.context(num_clients=2, channels=sa.ChannelGrid({("clients", "server"): Watched})):
        assert there_and_back(4) == 8
        assert sorted(routes) == [(-1, 0), (-1, 1), (0, -1), (1, -1)]
        Watched.spoil = True
        with pytest.raises(sa.ProtocolError, match="does not open"):
            there_and_back(4)
