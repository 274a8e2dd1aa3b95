"""Channels between placements, and the grid that holds one for each pair."""

import abc
import copy
import itertools
import os
import struct
import zlib
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

import federated_language as fl
from federated_language.proto import computation_pb2

from federating_strategies import serialization, values
from federating_strategies.serialization import protos
from federating_strategies.serialization.encoding import as_type
from secure_agg_crypto.checks import check_integer, shown
from secure_agg_crypto.errors import InputError, ProtocolError
from secure_agg_crypto.files import StrPath
from secure_agg_crypto.identity.key_files import load_identity
from secure_agg_crypto.identity.key_store import KeyStore
from secure_agg_crypto.identity.roster import Roster
from secure_agg_crypto.parties import AGGREGATOR, SERVER, describe, placement_of
from secure_agg_crypto.primitives.boxes import Box
from secure_agg_crypto.primitives.derivation import Label, digest

Party = int | str
"""A client's index, "server" or "aggregator"."""
_PLACEMENTS = ("clients", "server", "aggregator")
_ROUTE = struct.Struct("<32siiQ")


class Channel(abc.ABC):
    """Moves typed values between the parties of two placements, in either direction.

    Every packet holds its session, sender, recipient and a rising number, which the recipient
    checks. A subclass says how the whole is protected. A `ChannelGrid` makes the instances.

    Args:
        placements: The two that it joins, of "clients", "server" and "aggregator".
        keys: The parties' keys.
        session: 32 bytes that name the conversation.

    Example:
        >>> class Reversed(sa.Channel):  # It protects nothing.
        ...     def protect(self, sender, recipient, data):
        ...         return data[::-1]
        ...
        ...     def unprotect(self, sender, recipient, packet):
        ...         return packet[::-1]
        >>> channel = sa.ChannelGrid({("clients", "server"): Reversed})["clients", "server"]
        >>> value, _ = channel.receive(channel.send(7, np.int32, 0, "server"), 0, "server")
        >>> int(value)
        7
    """

    confidential: ClassVar[bool] = False
    """Whether only the two ends can read and write a packet."""

    def __init__(self, placements: frozenset[str], keys: KeyStore, session: bytes) -> None:
        self._placements = placements
        self._keys = keys
        self._session = session
        self._sent: dict[tuple[int, int], int] = {}
        self._received: dict[tuple[int, int], int] = {}

    @abc.abstractmethod
    def protect(self, sender: int, recipient: int, data: bytes) -> bytes:
        """Returns the packet for some bytes. A subclass implements it.

        Args:
            sender: A client's index, -1 for the server or -2 for the aggregator.
            recipient: Numbered in the same way.
            data: What to protect.
        """

    @abc.abstractmethod
    def unprotect(self, sender: int, recipient: int, packet: bytes) -> bytes:
        """Returns the bytes that `protect` was given. A subclass implements it.

        Args:
            sender: A client's index, -1 for the server or -2 for the aggregator.
            recipient: Numbered in the same way.
            packet: What `protect` returned.

        Raises:
            ProtocolError: The packet is altered or truncated.
        """

    def send(self, value: Any, type_spec: Any, sender: Party, recipient: Party) -> bytes:
        """Returns the packet that carries a tensor or struct, with its type, to one party.

        Args:
            value: What to send.
            type_spec: Its type, or anything `fl.to_type` takes.
            sender: A client's index, "server" or "aggregator".
            recipient: A party at the channel's other placement.

        Raises:
            InputError: The value is not of that type, or the channel does not join the parties.
        """
        return self.broadcast(value, type_spec, sender, [recipient])[recipient]

    def broadcast(
        self, value: Any, type_spec: Any, sender: Party, recipients: Iterable[Party]
    ) -> dict[Party, bytes]:
        """Returns a dict with a packet of its own for each recipient.

        Args:
            value: The tensor or struct to send.
            type_spec: Its type, or anything `fl.to_type` takes.
            sender: A client's index, "server" or "aggregator".
            recipients: Parties at the channel's other placement.

        Raises:
            InputError: The value is not of that type, or the channel does not join the parties.
        """
        type_spec = as_type(type_spec)
        described = type_spec.to_proto().SerializeToString()
        content = serialization.to_bytes(values.from_python(value, type_spec), type_spec)
        data = len(described).to_bytes(4) + described + content
        return {to: self.seal(_number(sender), _number(to), data) for to in recipients}

    def receive(self, packet: bytes, sender: Party, recipient: Party) -> tuple[Any, fl.Type]:
        """Returns a packet's value and type. A packet opens once, and none sent before it after.

        Args:
            packet: From `send` or `broadcast`.
            sender: A client's index, "server" or "aggregator".
            recipient: The party that opens it.

        Raises:
            InputError: The channel does not join the parties.
            ProtocolError: The packet is altered, truncated, replayed, reflected or misrouted.
        """
        data = self.open(_number(sender), _number(recipient), packet)
        split = 4 + int.from_bytes(data[:4])
        try:
            described = protos.parse(computation_pb2.Type, data[4:split], "the type")
            type_spec = protos.read_type(described, "the type")
            value = serialization.from_bytes(data[split:], type_spec)
        except InputError as error:
            raise ProtocolError(f"the packet from {sender} holds no value: {error}") from None
        return values.to_python(value, type_spec), type_spec

    def gather(
        self, packets: Mapping[Party, bytes], recipient: Party
    ) -> dict[Party, tuple[Any, fl.Type]]:
        """Returns the value and type in each of many senders' packets, by sender.

        Args:
            packets: One packet for each sender.
            recipient: The party that opens them.

        Raises:
            InputError: The channel does not join the parties.
            ProtocolError: `receive` refuses one of the packets.
        """
        return {sender: self.receive(p, sender, recipient) for sender, p in packets.items()}

    def seal(self, sender: int, recipient: int, data: bytes) -> bytes:
        """Returns the packet for plain bytes, with its session, route and number.

        Args:
            sender: A client's index, -1 for the server or -2 for the aggregator.
            recipient: Numbered in the same way.
            data: What to send.

        Raises:
            InputError: The channel does not join the parties.
        """
        route = self._route(sender, recipient)
        number = self._sent[route] = self._sent.get(route, 0) + 1
        return self.protect(sender, recipient, _ROUTE.pack(self._session, *route, number) + data)

    def open(self, sender: int, recipient: int, packet: bytes) -> bytes:
        """Returns the bytes that `seal` was given.

        Args:
            sender: A client's index, -1 for the server or -2 for the aggregator.
            recipient: Numbered in the same way.
            packet: What `seal` returned.

        Raises:
            InputError: The channel does not join the parties.
            ProtocolError: The packet is altered, truncated, replayed, reflected or misrouted.
        """
        route = self._route(sender, recipient)
        data = self.unprotect(sender, recipient, bytes(packet))
        name = f"the packet from {describe(sender)}"
        if len(data) < _ROUTE.size:
            raise ProtocolError(f"{name} is truncated")
        session, *found, number = _ROUTE.unpack_from(data)
        if tuple(found) != route:
            raise ProtocolError(f"{name} is reflected or misrouted")
        if session != self._session or number <= self._received.get(route, 0):
            raise ProtocolError(f"{name} is replayed, or belongs to another session")
        self._received[route] = number
        return data[_ROUTE.size :]

    def _route(self, sender: int, recipient: int) -> tuple[int, int]:
        if {placement_of(sender), placement_of(recipient)} != self._placements:
            raise InputError(
                f"this channel joins {' and '.join(sorted(self._placements))}, not "
                f"{describe(sender)} and {describe(recipient)}"
            )
        return sender, recipient


class BoxChannel(Channel):
    """libsodium's authenticated encryption, under the two parties' identities.

    A `ChannelGrid` makes the instances, and uses this class by default.

    Args:
        placements: The two that it joins, of "clients", "server" and "aggregator".
        keys: The parties' keys.
        session: 32 bytes that name the conversation.

    Example:
        >>> channel = sa.ChannelGrid({("clients", "server"): sa.BoxChannel})["clients", "server"]
        >>> packet = channel.send(b"private", np.str_, 0, "server")
        >>> b"private" in packet
        False
        >>> channel.receive(packet, 0, "server")[0] == b"private"
        True
    """

    confidential = True

    def __init__(self, placements: frozenset[str], keys: KeyStore, session: bytes) -> None:
        super().__init__(placements, keys, session)
        self._boxes: dict[tuple[int, int], Box] = {}

    def protect(self, sender: int, recipient: int, data: bytes) -> bytes:
        return self._box(sender, recipient).seal(Label.CHANNEL, self._session, data)

    def unprotect(self, sender: int, recipient: int, packet: bytes) -> bytes:
        return self._box(recipient, sender).open(Label.CHANNEL, self._session, packet)

    def _box(self, party: int, peer: int) -> Box:
        if (party, peer) not in self._boxes:
            self._boxes[party, peer] = self._keys.keyring(party).box(peer)
        return self._boxes[party, peer]


class PlaintextChannel(Channel):
    """No secrecy and no authentication. A checksum catches accidents, and no attacker.

    A `ChannelGrid` makes the instances, and refuses this class between clients and the aggregator.

    Args:
        placements: The two that it joins, of "clients", "server" and "aggregator".
        keys: The parties' keys.
        session: 32 bytes that name the conversation.

    Example:
        >>> grid = sa.ChannelGrid({("clients", "server"): sa.PlaintextChannel})
        >>> b"readable" in grid["clients", "server"].send(b"readable", np.str_, 0, "server")
        True
    """

    def protect(self, sender: int, recipient: int, data: bytes) -> bytes:
        return data + zlib.crc32(data).to_bytes(4)

    def unprotect(self, sender: int, recipient: int, packet: bytes) -> bytes:
        data = packet[:-4]
        if packet[-4:] != zlib.crc32(data).to_bytes(4):
            raise ProtocolError(f"the packet from {describe(sender)} is altered or truncated")
        return data


class ChannelGrid:
    """The channel for each pair of "clients", "server" and "aggregator": `grid[a, b]`.

    Args:
        channels: The `Channel` class for some pairs. The others get `BoxChannel`.
        roster: A roster file that pins the parties. Without one, keys are made on first use.
        keys: The key files of the parties that this process speaks for.
        passphrase: For key files that have one.
        session: Names the conversation. Grids that talk to each other need the same one, and it
            must never be used again, or old packets could be replayed. By default it is random.

    Raises:
        InputError: A pair or class is wrong, the channel between clients and the aggregator is not
            confidential, a file cannot be read, or a key is in no roster that was given.

    Example:
        >>> channel = sa.ChannelGrid()["clients", "server"]
        >>> packets = channel.broadcast([1, 2], fl.TensorType(np.int32, [2]), "server", range(3))
        >>> value, _ = channel.receive(packets[1], "server", 1)
        >>> value.tolist()
        [1, 2]
    """

    def __init__(
        self,
        channels: Mapping[tuple[object, object], type[Channel]] | None = None,
        *,
        roster: StrPath | None = None,
        keys: Iterable[StrPath] = (),
        passphrase: str | None = None,
        session: str | bytes | None = None,
    ) -> None:
        if not isinstance(channels or {}, Mapping):
            raise InputError(f"channels must map placements to a class, found {shown(channels)}")
        if isinstance(session, int) and session.bit_length() > 4096:
            raise InputError(f"session must be text or bytes, found {shown(session)}")
        self.kinds: dict[frozenset[str], type[Channel]] = {
            frozenset(pair): BoxChannel for pair in itertools.combinations(_PLACEMENTS, 2)
        }
        for pair, kind in (channels or {}).items():
            if not (isinstance(kind, type) and issubclass(kind, Channel)):
                raise InputError(f"expected a Channel class for {shown(pair)}, found {shown(kind)}")
            self.kinds[_pair(pair)] = kind
        if not self.kinds[_pair(("clients", "aggregator"))].confidential:
            raise InputError(
                "messages between clients and the aggregator pass through the server, which "
                "could read this channel; use BoxChannel"
            )
        identities = [load_identity(path, passphrase) for path in keys]
        if identities and roster is None:
            raise InputError("keys need the roster that says whose they are")
        self.pinned = roster is not None
        self.keys = KeyStore() if roster is None else Roster.load(roster).key_store(identities)
        self._open(os.urandom(32) if session is None else session)

    def __getitem__(self, placements: tuple[object, object]) -> Channel:
        return self._channels[_pair(placements)]

    def session(self, keys: KeyStore | None = None, name: bytes | None = None) -> "ChannelGrid":
        """Returns a copy of the grid for a new conversation.

        Args:
            keys: The parties' keys. By default, this grid's.
            name: Names the conversation, and must never be used again. By default it is random.
        """
        grid = copy.copy(self)
        grid.keys = keys or self.keys
        grid._open(name or os.urandom(32))
        return grid

    def _open(self, session: str | bytes) -> None:
        bound = digest(Label.CHANNEL, session, self.keys.roster_digest)
        self._channels = {pair: kind(pair, self.keys, bound) for pair, kind in self.kinds.items()}


def _pair(placements: tuple[object, object]) -> frozenset[str]:
    names = frozenset(str(placement).lower() for placement in placements)
    if len(names) != 2 or not names.issubset(_PLACEMENTS):
        raise InputError(f"a channel joins two of {', '.join(_PLACEMENTS)}; found {placements}")
    return names


def _number(party: Party) -> int:
    known = {"server": SERVER, "aggregator": AGGREGATOR}.get(str(party).lower())
    return known or check_integer('a party that is not "server" or "aggregator"', party, least=0)
