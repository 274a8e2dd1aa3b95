"""A node's side: a mod that answers training and evaluation only inside a secure round."""

import functools
import logging
from collections.abc import Callable, Iterable
from typing import Any, cast

from flwr.app import ConfigRecord, Context, Error, Message, RecordDict
from flwr.common.constant import ErrorCode

from secure_agg._parties.client_round import ClientRound, answer_apart, bound_sets_of
from secure_agg._parties.credentials import Credentials
from secure_agg.flower import _dtypes, _instructions, _letters, _terms, _uploads
from secure_agg.flower._instructions import RECORD, REVISION, SECURED, VERSION
from secure_agg_crypto.checks import check_flag, reading
from secure_agg_crypto.errors import InputError, ProtocolError, public_reason
from secure_agg_crypto.rounds.policy import Policy
from secure_agg_crypto.terms.terms import Terms

Handler = Callable[[Message, Context], Message]
_SETTINGS = ("roster", "key", "state", "passphrase")
_BOUND_SETS = f"{RECORD}-bound-sets"
"""Apart from the snapshot in the node's state, since the count outlasts a round and a failure."""
log = logging.getLogger("flwr")


class SecureMod:
    """Goes first in a `ClientApp`'s mods, and hides what training and evaluation return.

    A node's config may hold `secure-agg-roster`, `secure-agg-key`, `secure-agg-passphrase` and
    `secure-agg-state`, which are the arguments of `ClientRound`.

    Args:
        policy: What this node answers. Its terms are for the model's arrays, with `mean=True`.
        allow: Other types of message to answer, such as "query". Warning: their replies are sent in
            the clear.
        weighted_by_key: The metric that is this node's weight, as in the strategy.
        allow_repeats: Upload again under a round's name, which the state folder would refuse.

    Raises:
        InputError: `policy` is not a `Policy`, or `allow` names training or evaluation.

    Example:
        >>> from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
        >>> from flwr.clientapp import ClientApp
        >>> from secure_agg.flower import SecureMod
        >>> app = ClientApp(mods=[SecureMod()])
        >>> @app.train()
        ... def train(message, context):
        ...     arrays = ArrayRecord([x + 1 for x in message.content["arrays"].to_numpy_ndarrays()])
        ...     metrics = MetricRecord({"num-examples": 10})
        ...     return Message(RecordDict({"arrays": arrays, "metrics": metrics}), reply_to=message)

    Text, a `ConfigRecord` or further arrays in a reply are left out, with a warning. A legacy app's
    numeric metrics are kept. Queries, and the legacy `get_parameters` and `get_properties`, get an
    error reply unless they are in `allow`. With a misspelt `secure-agg-` key in its config, a node
    refuses every round, and its log names the key.
    """

    def __init__(
        self,
        policy: Policy | None = None,
        *,
        allow: Iterable[str] = (),
        weighted_by_key: str = "num-examples",
        allow_repeats: bool = False,
    ) -> None:
        if not isinstance(policy, Policy | None):
            raise InputError(
                f"expected a Policy, found {type(policy).__name__}; write mods=[SecureMod()]"
            )
        self._policy = _terms.translated(policy or Policy())
        self._allowed = frozenset([allow] if isinstance(allow, str) else allow)
        if any(kind.partition(".")[0] in SECURED for kind in self._allowed):
            raise InputError("training and evaluation are never answered in the clear")
        self._weight_key = weighted_by_key
        self._allow_repeats = check_flag("allow_repeats", allow_repeats)

    def __call__(self, message: Message, context: Context, call_next: Handler) -> Message:
        if self._allowed & {message.metadata.message_type, _instructions.category(message)}:
            return call_next(message, context)
        fields: dict[str, Any] = {}
        try:
            asked = _request_in(message)
            self._answer(asked, message, context, call_next, fields)
        except Exception as error:
            # An app's own error may quote its data, so it stays in this node's log.
            log.error("secure-agg: %s", error, exc_info=not isinstance(error, ProtocolError))
            reason = f"secure-agg: the node refused: {public_reason(error)}"
            if not (fields.get("flexible") and _dtypes.WHOLE in fields):
                return Message(Error(ErrorCode.MOD_FAILED_PRECONDITION, reason), reply_to=message)
            # A bound for floats may have refused its integers, which the server can put right.
            fields = {"refused": reason, "flexible": True, _dtypes.WHOLE: fields[_dtypes.WHOLE]}
        content = _letters.write(
            {**fields, "revision": REVISION}, arrays=_letters.reads_arrays(asked)
        )
        return Message(content, reply_to=message)

    def _answer(
        self,
        asked: dict[str, Any],
        message: Message,
        context: Context,
        call_next: Handler,
        fields: dict[str, Any],
    ) -> None:
        """Fills in the reply's `fields`."""
        settings = _settings_in(context)
        name = f"node-{context.node_id}"
        if settings["roster"] or settings["key"]:
            files = settings["roster"], settings["key"], settings["passphrase"]
            name = Credentials.load("clients", *files).name
        if "letter" not in asked:
            fields["name"] = name if settings["key"] else ""
            return

        def train(broadcast: Any) -> Any:
            with reading("the server's message"):
                content = _instructions.from_broadcast(broadcast, message.metadata.message_type)
                sent = {"record": broadcast["record"], "arrays": dict(broadcast["arrays"])}

            def run_app() -> RecordDict:
                try:
                    reply = call_next(Message(content, metadata=message.metadata), context)
                except ProtocolError as error:  # The words of this kind would go to the server.
                    raise InputError(f"the app failed: {error}") from error
                if reply.has_error():
                    raise InputError(f"the app failed: {reply.error.reason}")
                return reply.content

            # Only the terms have passed the policy, so nothing else may decide the rounding.
            terms = cast(Terms, client.terms)
            if "revision" in asked and self._policy.terms is None:
                fields["flexible"] = True  # It would answer terms with other dtypes.
            upload = _uploads.private if terms.privacy else _uploads.exact
            value = upload(run_app, terms, sent, self._weight_key, fields)
            _dtypes.warn_of_narrowing(fields.get(_dtypes.WIDER, ()))
            return value

        # The snapshot is taken out first, so that a failure ends this node's part in the round.
        kept = context.state.pop(RECORD, None)
        client = ClientRound(
            name,
            train,
            policy=self._policy,
            allow_repeats=self._allow_repeats,
            saved=None if kept is None or asked.get("opens") else kept["saved"],
            **settings,
        )
        answer = _counting_bounds(client, asked["letter"], message.content, context)
        if kept is None or client.terms is not None:  # Else the folder has repeated an opening.
            kept = ConfigRecord({"saved": client.save(with_reply=False)})
        context.state[RECORD] = kept
        fields["letter"] = answer


def _counting_bounds(
    client: ClientRound, request: Any, content: RecordDict, context: Context
) -> bytes:
    """Answers within the limit on sets of bounds, over all the rounds of this run."""
    tried = bound_sets_of(client)
    if kept := context.state.config_records.get(_BOUND_SETS):
        tried.restore(cast(list[str], kept["tried"]))
    try:
        return answer_apart(client, request, functools.partial(_letters.broadcast_in, content))
    finally:
        if digests := tried.save():
            context.state[_BOUND_SETS] = ConfigRecord({"tried": digests})


def _request_in(message: Message) -> dict[str, Any]:
    if _instructions.category(message) not in SECURED:
        raise ProtocolError(
            f"it answers no message of type {message.metadata.message_type!r}, unless that is in "
            "SecureMod(allow=[...])"
        )
    asked = _letters.read(message.content)
    if asked is None:
        raise ProtocolError(
            "it trains and evaluates only under secure aggregation; wrap the server's grid in "
            "SecureGrid"
        )
    if asked.get("version") != VERSION:
        raise ProtocolError("its secure-agg is too old for this server's; upgrade it")
    return asked


def _settings_in(context: Context) -> dict[str, Any]:
    """A misspelt key is refused, or a node would run with less protection than was meant."""
    given = {
        key.replace("_", "-").removeprefix(f"{RECORD}-"): value
        for key, value in context.node_config.items()
        if key.replace("_", "-").startswith(RECORD)
    }
    if unknown := given.keys() - set(_SETTINGS):
        known = ", ".join(f"{RECORD}-{name}" for name in _SETTINGS)
        raise InputError(f"the node's config has {RECORD}-{min(unknown)}; the keys are {known}")
    return {name: None if name not in given else str(given[name]) for name in _SETTINGS}
