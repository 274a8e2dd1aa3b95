"""The server's side: a grid that gives a strategy the mean in place of each node's reply."""

import collections
import logging
from collections.abc import Iterable, Sequence
from typing import Any

from flwr.app import ArrayRecord, Error, Message, RecordDict
from flwr.common.constant import ErrorCode
from flwr.serverapp import Grid

from secure_agg._parties.credentials import Credentials
from secure_agg._parties.server_round import ServerRound
from secure_agg.flower import (
    _dtypes,
    _instructions,
    _letters,
    _means,
    _replies,
    _strategies,
    _terms,
)
from secure_agg.flower._exchanges import Exchanges, Fields
from secure_agg.flower._outcomes import Outcomes
from secure_agg_crypto.checks import check_flag, check_positive
from secure_agg_crypto.errors import InputError, ProtocolError, SecureAggError, TooFewClientsError
from secure_agg_crypto.files import StrPath
from secure_agg_crypto.privacy.accounting import check_privacy, refuse_sampling
from secure_agg_crypto.protocols.interface import Protocol, resolve
from secure_agg_crypto.protocols.pairwise.protocol import Pairwise
from secure_agg_crypto.rounds.report import Report
from secure_agg_crypto.rounds.revisions import RELEASE_0_2, needs_of_protocol, unmet
from secure_agg_crypto.structure.exclusion import check_patterns
from secure_agg_crypto.structure.tensors import is_float
from secure_agg_crypto.terms.patterns import is_excluded
from secure_agg_crypto.terms.terms import Terms

log = logging.getLogger("flwr")


class SecureGrid(Grid):
    """Wraps a `ServerApp`'s grid, so that training and evaluation are secure rounds.

    Each node that is in a round's mean seems to the strategy to have returned that mean, with an
    equal share of the examples. Every other node seems to have failed.

    Args:
        grid: Flower's grid.
        like: The arrays that nodes return, if they are not those that the strategy sends.
        protocol: A `Pairwise`, to set its neighbours, threshold or allowances. With a roster, also
            "all-or-nothing".
        roster: The roster file. With it, pairwise rounds run in the active mode.
        key: The server's key file, with a roster.
        passphrase: For a key file that has one.
        state: The folder of the server's round record.
        require_all: Unmask nothing unless every sampled node is in the mean.
        **options: Those of `Terms`, for the arrays. They need `max_weight` or `privacy`. By default
            `bits` is 32. Patterns go by an array's own key, and those of `exclude` also by a
            metric's. An excluded array comes back as it was sent.

    Attributes:
        last_report: Of the last round of training that gave a result.

    Raises:
        InputError: An option is missing or wrong, the protocol needs an aggregator or a missing
            roster, or the roster or key cannot be used.

    Example:
        A `ServerApp`'s main function calls this with its grid. Each node needs a `SecureMod`.

        >>> from flwr.serverapp.strategy import FedAvg
        >>> from secure_agg.flower import SecureGrid
        >>> def fit(grid, arrays):
        ...     grid = SecureGrid(grid, float_bound=8, max_weight=500)
        ...     return FedAvg(fraction_evaluate=0).start(grid, arrays, num_rounds=2).arrays

    Failures:

    - A node that fails, or misses an exchange's `timeout`, is a dropout, and the strategy gets an
      error reply with the reason. If too few remain it gets only those, and the run goes on. If no
      round of training gives a result, the last one raises `ProtocolError` with the commonest
      reason.
    - A node is also a dropout if its reply lacks an array that was sent (give `like` if that is
      meant), if its metrics have other names than most nodes', or if another claims its name.
    - So is a node with no `SecureMod`. It is sent no model, but nothing hides what it replies.
    - A round fails if the strategy's `weighted_by_key` is not the mod's, and the log names both.
    - It is an `InputError` to send nodes different arrays or config, since that could single one
      out: put a node's own settings in its node config. It is one too to train or evaluate through
      `push_messages`: use `send_and_receive`, as Flower's strategies do.

    Arrays:

    - They are summed in the dtypes in which the grid first sent a model with these keys and shapes,
      so integers are rounded. `like` sets others.
    - If nodes return wider floats for float16, that round's mean is narrowed, with a warning. Later
      ones are float32, unless there is `like`, privacy, or a node with approved terms.
    - A run may resume from `result.arrays`, where counters are floats. One whole float64 beyond the
      bound is taken for an integer. So is an array that all nodes return as integers, once the
      bound touches it, and a round that failed for this is run again. Both warn. `like` with the
      first run's arrays is sure, and approved terms may need it.
    - A mean that is within rounding of the weight that was sent comes back as that weight, so
      frozen weights stay. With `bits` under 32 this would stall training, and is done only with
      `updates` and `float_bound`, or for `FedAdam`, `FedYogi` and `FedAdagrad`. Those three magnify
      even their own rounding, so their first reply has all the examples. It is never done under
      privacy.
    - A message of 64 KiB or more travels as an array, which Flower splits. The SuperLink keeps one
      copy of the model, which a roster hides from it.

    Metrics need no bound, and come back as weighted means in floats, rounded to about 1e-10.
    Numbers after the first 128 are left out, with a warning. One that is NaN or beyond 2**92 in
    size has the mean NaN, but with a weight between 0 and 2**-17 its node is a dropout.
    """

    def __init__(
        self,
        grid: Grid,
        *,
        like: Any = None,
        protocol: Protocol | str | None = None,
        roster: StrPath | None = None,
        key: StrPath | None = None,
        passphrase: str | None = None,
        state: StrPath | None = None,
        require_all: bool = False,
        **options: Any,
    ) -> None:
        self._options = _checked(options)
        self._members: set[str] | None = None
        if roster is not None or key is not None:
            own = Credentials.load("server", roster, key, passphrase)
            self._members = {client.name for client in own.roster.clients}
        chosen = resolve(protocol or Pairwise(active=self._members is not None))
        if chosen.uses_aggregator:
            raise InputError(f"Flower has no second server, which the {chosen.name} protocol needs")
        if chosen.needs_roster and self._members is None:
            raise InputError(
                f"these settings of the {chosen.name} protocol need a roster and a key"
            )
        self._beyond_0_2 = unmet(needs_of_protocol(chosen.name), RELEASE_0_2)
        if self._options["exclude"] and not self._options.get("privacy"):
            self._beyond_0_2 = self._beyond_0_2 or "exclude"  # It would send an excluded metric.
        if self._options.get("max_total") is not None:
            self._beyond_0_2 = self._beyond_0_2 or "max_total"
        self._round_options: dict[str, Any] = {"protocol": chosen, "roster": roster, "key": key}
        self._round_options |= {"passphrase": passphrase, "state": state}
        self._round_options["require_all"] = check_flag("require_all", require_all)
        self._grid = grid
        self._like = _instructions.summable(like) if isinstance(like, ArrayRecord) else like
        self._introduced: dict[int, Fields] = {}
        self._models = _dtypes.Models(self._options)
        self._outcomes = Outcomes()
        self._number = 0
        self.last_report: Report | None = None

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterable[Message]:
        """Runs training and evaluation as secure rounds, and passes other messages on.

        Args:
            messages: In a round, one for each node, all with the same content.
            timeout: Seconds for each of a round's exchanges. A node that misses one is a dropout.

        Returns:
            The replies. In a round, each included node's holds the mean, and any other's an error.

        Raises:
            InputError: A round's messages differ or name a node twice, or the strategy needs single
                updates.
            ProtocolError: This was a run's last round of training, and none gave a result.
        """
        rounds: dict[str, list[Message]] = collections.defaultdict(list)
        others: list[Message] = []
        for message in messages:
            secured = _instructions.category(message) in _instructions.SECURED
            (rounds[message.metadata.message_type] if secured else others).append(message)
        replies = list(self._grid.send_and_receive(others, timeout=timeout)) if others else []
        for alike in rounds.values():
            replies += self._round(alike, timeout)
        return replies

    def push_messages(self, messages: Iterable[Message]) -> Any:
        """Returns the IDs of messages that it pushes to the wrapped grid.

        Args:
            messages: Any but training and evaluation.

        Raises:
            InputError: One is for training or evaluation, which need `send_and_receive`.
        """
        listed = list(messages)
        if any(_instructions.category(message) in _instructions.SECURED for message in listed):
            raise InputError("a secure round takes several exchanges, so use send_and_receive")
        return self._grid.push_messages(listed)

    def pull_messages(self, message_ids: Iterable[str]) -> Any:
        """Returns the replies that the wrapped grid has for pushed messages.

        Args:
            message_ids: From `push_messages`.
        """
        return self._grid.pull_messages(message_ids)

    def get_node_ids(self) -> Any:
        """Returns the IDs of the wrapped grid's nodes."""
        return self._grid.get_node_ids()

    def get_nodes(self) -> Any:
        """Returns the wrapped grid's nodes."""
        return self._grid.get_nodes()

    def create_message(self, *arguments: Any, **options: Any) -> Message:
        """Returns a message that the wrapped grid makes.

        Args:
            *arguments: Those of Flower's `Grid.create_message`.
            **options: The same, by name.
        """
        return self._grid.create_message(*arguments, **options)

    def set_run(self, run: Any) -> None:
        """Sets the wrapped grid's run.

        Args:
            run: As in Flower's `Grid.set_run`.
        """
        self._grid.set_run(run)

    @property
    def run(self) -> Any:
        return self._grid.run

    def _round(self, messages: Sequence[Message], timeout: float | None) -> list[Message]:
        callers = _strategies.find_callers()
        _strategies.check_averaging(callers)
        nodes = [message.metadata.dst_node_id for message in messages]
        if len(set(nodes)) != len(nodes):
            raise InputError("a round asks each node once, and these messages name one twice")
        content = _instructions.shared_content(messages)
        broadcast = _instructions.to_broadcast(content, messages[0].metadata.message_type)
        training = _instructions.category(messages[0]) == "train"
        progress = _strategies.find_progress()
        # In an app's own loop, an evaluation belongs to the training before it.
        self._number = max(1, progress[0] if progress else self._number + training)
        model = self._model_terms(broadcast["arrays"]) if training else None
        if model is None and self._options.get("privacy"):
            reason = "metrics have no noise, so under privacy nodes are not asked for them"
            log.warning("secure-agg: %s; set fraction_evaluate=0", reason)
            return [_failure(message, reason) for message in messages]
        sent = broadcast["arrays"]
        for _ in range(2):  # A round that failed for the dtypes alone is run again in better ones.
            exchanges = Exchanges(self._grid, messages, timeout)
            contents, failure = self._attempt(exchanges, nodes, model, broadcast, content, callers)
            _dtypes.warn_of_narrowing(exchanges.asking_for(_dtypes.WIDER))
            if model is None or model.privacy or self._like is not None:
                break
            clipped = bool(contents and self.last_report and self.last_report.clipped)
            changed = self._models.change(sent, exchanges.better_dtypes(clipped=clipped))
            if not changed or exchanges.unmasking:
                break
            model = self._model_terms(sent)
        kind = _instructions.category(messages[0])
        self._outcomes.note(kind, None if contents else failure, exchanges.reasons.values())
        return [
            Message(contents[node], reply_to=message)
            if node in contents
            else _failure(message, exchanges.reasons.get(node, failure))
            for node, message in zip(nodes, messages, strict=True)
        ]

    def _attempt(
        self,
        exchanges: Exchanges,
        nodes: Sequence[int],
        model: Terms | None,
        broadcast: dict[str, Any],
        content: RecordDict,
        callers: Sequence[Any],
    ) -> tuple[dict[int, RecordDict], str]:
        """The reply of each included node, and why any other has none."""
        noised = _strategies.need_equal_weights(callers) or bool(self._options.get("privacy"))
        equal = model is not None and noised and model.max_weight is not None
        if equal or self._beyond_0_2 or self._members is not None:
            self._introduce(nodes, exchanges)
        cohort = self._cohort(nodes, exchanges)
        if self._beyond_0_2:  # In other rounds a node may be of any release, until it answers.
            known = self._introduced
            exchanges.read_arrays = {x for x in cohort.values() if _letters.reads_arrays(known[x])}
        terms = self._terms(model, list(cohort.values()), equal=equal)
        try:
            if self._round_options["require_all"] and self._too_old(nodes):
                raise TooFewClientsError(len(cohort), len(nodes), len(nodes), "recent enough")
            options: dict[str, Any] = self._round_options | {"number": self._number}
            server = ServerRound(terms, cohort, broadcast=broadcast, **options)
            result = exchanges.carry(server, cohort, metrics=_terms.contents_of(terms)[1])
            if exchanges.layout is None:
                raise ProtocolError("no node named the parts of its reply")
            if exchanges.layout.weight:
                _strategies.check_weight_key(callers, exchanges.layout.weight[1])
            arrays, magnified = None, not noised and _strategies.magnify_rounding(callers)
            if model is not None:
                # With few bits, most changes are within the rounding, and count only on average.
                fine = (terms.bits or _terms.DEFAULT_BITS) >= _terms.DEFAULT_BITS
                restore = not noised and (fine or magnified or _means.keeps_zeros(terms))
                means, self.last_report = _means.of_arrays(
                    result, model, broadcast["arrays"], restore=restore
                )
                sent = content[broadcast["record"]] if broadcast["record"] is not None else {}
                if self._like is not None:
                    sent = {
                        k: x for k, x in sent.items() if k in means or is_excluded(k, model.exclude)
                    }
                arrays = _replies.as_record(means, sent)
        except SecureAggError as error:
            level = logging.WARNING if isinstance(error, TooFewClientsError) else logging.ERROR
            log.log(level, "secure-agg: the round failed: %s", error)
            return {}, f"the round failed: {error}"
        reasons = {cohort[str(name)]: why for name, why in result.report.reasons.items()}
        exchanges.reasons = reasons | exchanges.reasons
        shares = _means.shares(
            result, exchanges.layout, arrays, to_one=magnified and model is not None
        )
        included = [cohort[str(name)] for name in result.report.included]
        return dict(zip(included, shares, strict=True)), "it dropped out"

    def _model_terms(self, sent: dict[str, Any]) -> Terms | None:
        like = self._models.like(sent) if self._like is None else self._like
        if self._like is None and self._options.get("privacy") and self._options.get("l2_bound"):
            like = {key: x for key, x in like.items() if is_float(x.dtype)}  # Only these get noise.
        if self._like is None and not like:
            raise InputError(
                "the strategy sends no arrays to train; give it initial parameters, or give "
                "SecureGrid(like=...)"
            )
        return Terms(like, **self._options)

    def _terms(self, model: Terms | None, nodes: Sequence[int], *, equal: bool) -> Terms:
        if model is None:
            whole_weights = self._options.get("whole_weights", False)
            return _terms.for_metrics(
                self._options["max_weight"], whole_weights, self._options["exclude"]
            )
        if not equal:
            return _terms.for_training(model)
        if old := [node for node in nodes if "revision" not in self._introduced[node]]:
            log.warning(
                "secure-agg: this strategy needs equal weights, and node %d is too old to give "
                "them with metrics or under approved terms; metrics are left out until it upgrades",
                old[0],
            )
        return _terms.for_training(_terms.with_equal_weights(model), metrics=not old)

    def _introduce(self, nodes: Sequence[int], exchanges: Exchanges) -> None:
        """A node is asked before its first round, and again for as long as it is too old."""
        for node in self._too_old(nodes):
            del self._introduced[node]
        if unknown := [node for node in nodes if node not in self._introduced]:
            for node, fields in exchanges.introduce(unknown).items():
                if self._members is None or str(fields.get("name")) in self._members:
                    self._introduced[node] = fields
                else:
                    exchanges.reasons[node] = "its config has no key that is in the roster"

    def _too_old(self, nodes: Sequence[int]) -> list[int]:
        """Those that lack the protocol or an option. Only release 0.2 names no revision."""
        known = (node for node in nodes if node in self._introduced)
        return [x for x in known if self._beyond_0_2 and "revision" not in self._introduced[x]]

    def _cohort(self, nodes: Sequence[int], exchanges: Exchanges) -> dict[str, int]:
        if self._members is None:
            names = {node: f"node-{node}" for node in nodes if node not in exchanges.reasons}
        else:
            names = {x: str(self._introduced[x]["name"]) for x in nodes if x in self._introduced}
        claims, cohort = collections.Counter(names.values()), {}
        too_old = set(self._too_old(nodes))
        for node, name in names.items():
            if node in too_old:
                reason = f"its secure-agg is too old for {self._beyond_0_2}; upgrade it"
                exchanges.reasons[node] = reason
                log.warning("secure-agg: %s is left out: %s", name, reason)
            elif claims[name] == 1:
                cohort[name] = node
            else:
                exchanges.reasons[node] = f"another node also says that it is {name!r}"
        return cohort


def _checked(options: dict[str, Any]) -> dict[str, Any]:
    if unknown := options.keys() - _terms.OPTIONS:
        raise InputError(f"SecureGrid has no option {min(unknown)!r}")
    if not check_flag("mean", options.get("mean", True)):
        raise InputError("Flower's strategies average, so mean cannot be False")
    if options.get("privacy") is not None:
        refuse_sampling(check_privacy("privacy", options["privacy"]), "Flower's strategies")
    elif options.get("max_weight") is None:
        raise InputError("give max_weight, a public limit on any node's number of examples")
    else:
        check_positive("max_weight", options["max_weight"])
    return options | {
        "mean": True,
        "exclude": check_patterns("exclude", options.get("exclude")),
    }


def _failure(message: Message, reason: str) -> Message:
    return Message(Error(ErrorCode.UNKNOWN, reason), reply_to=message)
