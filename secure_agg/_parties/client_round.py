"""A client of a round over any transport. `replay` lets it stop between messages."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

from secure_agg._parties.client_driver import ClientSetup
from secure_agg._parties.consent import MemberConsent
from secure_agg._parties.credentials import Credentials
from secure_agg._parties.replay import ReplayingClient
from secure_agg._records.input_key import stored_input_key
from secure_agg._records.record import RoundRecord
from secure_agg_crypto.checks import check_flag, reading
from secure_agg_crypto.errors import InputError, ProtocolError
from secure_agg_crypto.files import StrPath
from secure_agg_crypto.identity.identities import checked_name
from secure_agg_crypto.parties import SERVER
from secure_agg_crypto.primitives.keys import Secret
from secure_agg_crypto.rounds import buffers, carried
from secure_agg_crypto.rounds.arrays import CallbackWork
from secure_agg_crypto.rounds.carried import CarriedMessage
from secure_agg_crypto.rounds.cohort import Cohort
from secure_agg_crypto.rounds.policy import BoundSets, Policy
from secure_agg_crypto.terms.terms import Terms
from secure_agg_crypto.vectors.packing import Buffer


@functools.lru_cache(maxsize=2)
def _named(*names: str) -> Cohort:
    """A resumed client reads the same names for each message."""
    return Cohort.of_names(names)


class ClientRound(Secret):
    """A client of a `ServerRound`. It turns each request into a reply.

    Args:
        name: This client's name.
        callback: Gets the round's broadcast or None, and returns a value or a `Weighted`. It is
            called once, for the request that asks for the upload. None sits the round out.
        policy: What this client answers. Clipping that it does not allow is refused.
        allow_repeats: Upload again under a round's name, which the state folder would refuse.
        roster: The roster file, if the server has one.
        key: This client's key file, with a roster.
        state: The folder of this client's round record. With a key it is by default the key file's
            path with `.state` added. Warning: without one, an old snapshot answers a stage again,
            and a server that gets two different answers can expose an input.
        saved: What `save` returned, to go on from there.
        passphrase: For a key file that has one.

    Raises:
        InputError: An argument or a file is unfit, or `saved` is damaged, is another client's or
            lacks its state folder.

    Example:
        >>> visits = {"north": 3, "south": 4, "west": 5}
        >>> server = sa.ServerRound(sa.Terms(0, max_input=100), list(visits))
        >>> saved = {}
        >>> while server.result is None:
        ...     for name, request in server.requests():
        ...         client = sa.ClientRound(name, lambda _: visits[name], saved=saved.get(name))
        ...         server.receive(name, client.answer(request))
        ...         saved[name] = client.save()
        ...     _ = server.advance()
        >>> int(server.result.value)
        12

    If `answer` raises, send nothing. The client is then a dropout, unless the request was only
    damaged and comes again. If the callback returns None, deliver the reply as usual: the client is
    a dropout, and can answer the next round.

    Without a state folder it can repeat only its last reply. Without a roster its only floor is a
    sum of 3, since a server that names the cohort could invent its members anyway.

    A client that loses its snapshot, or the folder that the snapshot was made with, cannot go on
    with that round. Start afresh with the next.
    """

    def __init__(
        self,
        name: str,
        callback: Callable[[Any], Any],
        *,
        policy: Policy | None = None,
        allow_repeats: bool = False,
        roster: StrPath | None = None,
        key: StrPath | None = None,
        state: StrPath | None = None,
        saved: bytes | None = None,
        passphrase: str | None = None,
    ) -> None:
        if not callable(callback):
            raise InputError("the callback is a function from the broadcast to this client's value")
        self._name = checked_name(name)
        own, box = None, carried.MessageBox()
        if roster is not None or key is not None:
            own = Credentials.load("clients", roster, key, passphrase)
            if own.name != self._name:
                raise InputError(f"the roster gives this key to {own.name!r}, not to {name!r}")
            box = carried.MessageBox(own.keyring().box(SERVER), own.roster)
            state = own.default_state if state is None else state
        self._own, self._folder = own, _StateFolder(state, own)
        self._consent = MemberConsent(
            Policy() if policy is None else policy,
            self._folder.input_key,
            strict=True,
            allow_repeats=check_flag("allow_repeats", allow_repeats),
        )
        if self._consent.policy.epsilon is not None and state is None:
            raise InputError("a privacy budget is kept in the state folder; give state=")
        if self._consent.policy.skip_unchanged and state is None:
            raise InputError("skip_unchanged needs the record in the state folder; give state=")
        cohort_of = functools.partial(_cohort, self._name, own)
        setup = ClientSetup(self._name, own.identity if own else None, self._consent, cohort_of)
        accept = functools.partial(CallbackWork, callback)
        self._client = ReplayingClient(setup, accept, box, self._folder.record, self._folder.check)
        if saved is not None:
            self._resume(saved)

    @property
    def terms(self) -> Terms | None:
        """Those of the last round that this client accepted. The callback may read them."""
        return self._client.terms

    def answer(self, request: bytes) -> bytes:
        """Answers one request of the server.

        Args:
            request: The bytes that `ServerRound.requests` gave for this client.

        Returns:
            The reply, for `ServerRound.receive`. A repeated request gets the same one.

        Raises:
            ProtocolError: The request is damaged, misdelivered or out of turn, which changes
                nothing. Or the server failed a check, after which this client answers no more.
            InputError: The value does not fit the terms, or the state folder cannot be used. After
                an unfit value, or an error of the callback, this client answers no more.
        """
        return self._client.answer(request)

    def save(self, *, with_reply: bool = True) -> bytes:
        """Takes a snapshot of this client. Warning: it holds the round's secret keys.

        Args:
            with_reply: Include the last reply, which may be a whole upload. Without it, only a
                state folder can repeat that reply.

        Returns:
            The bytes for `saved=`. They include the sets of bounds that the server has tried.

        Raises:
            InputError: The round's protocol cannot save its state.
        """
        state = self._client.save(with_reply=check_flag("with_reply", with_reply))
        header = self._owner | state.header
        if tried := self._consent.bound_sets.save():
            header["bound_sets"] = tried
        return carried.write_saved(CarriedMessage(header, state.parts))

    @property
    def _owner(self) -> dict[str, Any]:
        roster = self._own.roster.digest.hex() if self._own else None
        return {"member": self._name, "roster": roster}

    def _resume(self, saved: bytes) -> None:
        try:
            data = buffers.readable(saved, "saved")
        except InputError:
            found = type(saved).__name__
            raise InputError(f"saved takes the bytes from save(), found {found}") from None
        try:
            with reading("the saved state"):
                state = carried.read_saved(data)
                if any(state.header[field] != own for field, own in self._owner.items()):
                    raise InputError("it belongs to another client, or to another roster")
                self._consent.bound_sets.restore(state.header.get("bound_sets", ()))
                self._client.resume(state)
        except ProtocolError as error:
            raise InputError(*error.parts) from None
        self._client.check_record()


def bound_sets_of(client: ClientRound) -> BoundSets:
    """For a caller that makes a new client for each round, and must carry the count over."""
    return client._consent.bound_sets


def answer_apart(client: ClientRound, request: bytes, restore: Callable[[Buffer], Buffer]) -> bytes:
    """Answers one of `requests_apart`. `restore` gives the broadcast from its stand-in."""
    return client._client.answer(request, restore)


class _StateFolder:
    """A client's state folder. `path` is None if it has none."""

    def __init__(self, path: StrPath | None, own: Credentials | None) -> None:
        self._path, self._own = path, own

    @contextlib.contextmanager
    def record(self) -> Iterator[RoundRecord | None]:
        if self._path is None:
            yield None
        else:
            with contextlib.closing(RoundRecord(self._path)) as record:
                yield record

    def input_key(self) -> bytes:
        return self._own.input_key() if self._own else stored_input_key(self._path or "")

    def check(self, record: RoundRecord) -> None:
        """Shows a fault at a round's opening, and not once the callback has run."""
        if self._own:
            self._own.warn_if_forgetful(record)
        else:
            self.input_key()


def _cohort(name: str, own: Credentials | None, announced: Any) -> Cohort:
    names = announced["cohort"]
    cohort = Cohort.of_roster(own.roster, names) if own else _named(*names)
    if cohort.names != names or name not in names:
        raise ValueError("the cohort is out of order, or lacks this client")
    return cohort
