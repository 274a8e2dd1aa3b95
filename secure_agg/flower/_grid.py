"""The server's side: a grid that gives a strategy the mean in place of each node's reply."""

import collections
import dataclasses
import logging
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, Error, Message, RecordDict
from flwr.common.constant import ErrorCode
from flwr.serverapp import Grid

from secure_agg._casting import cast_like
from secure_agg._network.credentials import Credentials
from secure_agg._network.server_round import ServerRound
from secure_agg.flower import _instructions, _metrics, _replies, _strategies, _terms
from secure_agg.flower._exchanges import Exchanges
from secure_agg_crypto.checks import check_flag, check_positive
from secure_agg_crypto.encoding.privacy import check_privacy
from secure_agg_crypto.encoding.tensors import is_float, placeholder
from secure_agg_crypto.encoding.terms import Terms
from secure_agg_crypto.errors import InputError, ProtocolError, SecureAggError, TooFewClientsError
from secure_agg_crypto.files import StrPath
from secure_agg_crypto.protocols.interface import Protocol, resolve
from secure_agg_crypto.protocols.pairwise.protocol import Pairwise
from secure_agg_crypto.rounds.report import Report, Result

log = logging.getLogger("flwr")


class SecureGrid(Grid):
    """Wraps a `ServerApp`'s grid, so that training and evaluation are secure rounds.

    Each node that is in a round's mean seems to the strategy to have returned that mean, with an
    equal share of the examples. Every other node seems to have failed.

    Args:
        grid: Flower's grid.
        like: The arrays that nodes return, if they are not those that the strategy sends.
        protocol: A `Pairwise`, to set its neighbours, threshold or allowances.
        roster: The roster file. With it, rounds run in the active mode.
        key: The server's key file, with a roster.
        passphrase: For a key file that has one.
        state: The folder of the server's round record.
        require_all: Unmask nothing unless every sampled node is in the mean.
        **options: Those of `Terms`, for the arrays. They need `max_weight` or `privacy`. By default
            `bits` is 32.

    Attributes:
        last_report: Of the last round of training that gave a result.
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
        if not isinstance(chosen, Pairwise):
            raise InputError("Flower has no second server, so the protocol must be pairwise")
        self._round_options: dict[str, Any] = {"protocol": chosen, "roster": roster, "key": key}
        self._round_options |= {"passphrase": passphrase, "state": state}
        self._round_options["require_all"] = check_flag("require_all", require_all)
        self._grid = grid
        self._like = _instructions.summable(like) if isinstance(like, ArrayRecord) else like
        self._names: dict[int, str] = {}
        self._first_sent: dict[frozenset[Any], dict[str, Any]] = {}
        self.last_report: Report | None = None

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterable[Message]:
        """`timeout` holds for each of a round's exchanges. A node that misses one is a dropout."""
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
        listed = list(messages)
        if any(_instructions.category(message) in _instructions.SECURED for message in listed):
            raise InputError("a secure round takes several exchanges, so use send_and_receive")
        return self._grid.push_messages(listed)

    def pull_messages(self, message_ids: Iterable[str]) -> Any:
        return self._grid.pull_messages(message_ids)

    def get_node_ids(self) -> Any:
        return self._grid.get_node_ids()

    def get_nodes(self) -> Any:
        return self._grid.get_nodes()

    def create_message(self, *arguments: Any, **options: Any) -> Message:
        return self._grid.create_message(*arguments, **options)

    def set_run(self, run: Any) -> None:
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
        model = self._model_terms(broadcast["arrays"]) if training else None
        if model is None and self._options.get("privacy"):
            reason = "metrics have no noise, so under privacy nodes are not asked for them"
            log.warning("secure-agg: %s; set fraction_evaluate=0", reason)
            return [_failure(message, reason) for message in messages]
        terms = self._terms(model)
        template = _terms.model_of(model) if model else {}
        exchanges = Exchanges(self._grid, messages, timeout)
        cohort = self._cohort(nodes, exchanges)
        contents: dict[int, RecordDict] = {}
        failure = "it dropped out"
        try:
            server = ServerRound(terms, cohort, broadcast=broadcast, **self._round_options)
            result = exchanges.carry(server, cohort)
            if exchanges.layout and exchanges.layout.weight:
                _strategies.check_weight_key(callers, exchanges.layout.weight[1])
            sent = content[broadcast["record"]] if training and broadcast["record"] else {}
            shares = self._shares(result, exchanges.layout, template, sent)
            contents = {cohort[str(name)]: next(shares) for name in result.report.included}
            reasons = {cohort[str(name)]: why for name, why in result.report.reasons.items()}
            exchanges.reasons = reasons | exchanges.reasons
            self.last_report = _for_arrays(result.report) if training else self.last_report
        except SecureAggError as error:
            failure = f"the round failed: {error}"
            level = logging.WARNING if isinstance(error, TooFewClientsError) else logging.ERROR
            log.log(level, "secure-agg: %s", failure)
        return [
            Message(contents[node], reply_to=message)
            if node in contents
            else _failure(message, exchanges.reasons.get(node, failure))
            for node, message in zip(nodes, messages, strict=True)
        ]

    def _model_terms(self, sent: dict[str, Any]) -> Terms | None:
        """A model keeps its first dtypes, though strategies turn integers into floats."""
        sent = self._first_sent.setdefault(
            frozenset((key, x.shape) for key, x in sent.items()),
            {key: placeholder(x.shape, x.dtype) for key, x in sent.items()},
        )
        like = sent if self._like is None else self._like
        if self._like is None and self._options.get("privacy") and self._options.get("l2_bound"):
            like = {key: x for key, x in sent.items() if is_float(x.dtype)}  # Only these get noise.
        if self._like is None and not like:
            raise InputError(
                "the strategy sends no arrays to train; give it initial parameters, or give "
                "SecureGrid(like=...)"
            )
        return Terms(like, **self._options)

    def _terms(self, model: Terms | None) -> Terms:
        if model is not None:
            return _terms.for_training(model)
        whole_weights = self._options.get("whole_weights", False)
        return _terms.for_metrics(self._options["max_weight"], whole_weights)

    def _cohort(self, nodes: Sequence[int], exchanges: Exchanges) -> dict[str, int]:
        """With a roster, a node is asked its name once, before its first round."""
        if self._members is None:
            return {f"node-{node}": node for node in nodes}
        if unknown := [node for node in nodes if node not in self._names]:
            for node, name in exchanges.ask_names(unknown).items():
                if name in self._members:
                    self._names[node] = name
                else:
                    exchanges.reasons[node] = "its config has no key that is in the roster"
        claims = collections.Counter(self._names[node] for node in nodes if node in self._names)
        cohort = {}
        for node in filter(self._names.__contains__, nodes):
            if claims[name := self._names[node]] == 1:
                cohort[name] = node
            else:
                exchanges.reasons[node] = f"another node also says that it is {name!r}"
        return cohort

    def _shares(
        self, result: Result, layout: _replies.Layout | None, template: Any, sent: Mapping[str, Any]
    ) -> Iterator[RecordDict]:
        """The reply of each included node."""
        if layout is None:
            raise ProtocolError("no node named the parts of its reply")
        arrays, numbers = None, []
        if template:
            means = cast_like(_within_dtypes(result.value["arrays"], template), template)
            kept = sent if self._like is None else {}
            arrays = _replies.as_record({k: np.asarray(x) for k, x in means.items()}, kept)
        if "metrics" in result.value:
            numbers = _metrics.decode(result.value["metrics"], result.report.total_weight or 0)
            if any(map(math.isnan, numbers)):
                log.warning(
                    "secure-agg: a node's metric is NaN or beyond 2**92, so its mean is NaN"
                )
        count = len(result.report.included)
        total = result.report.total_weight or float(count)
        for index in range(count):
            share = (int(total) + index) // count if total.is_integer() else total / count
            yield _replies.join(layout, arrays, numbers, share)


def _within_dtypes(means: dict[str, Any], template: dict[str, Any]) -> dict[str, Any]:
    """Noise or rounding can take the mean of integers past either end of their dtype."""
    within = dict(means)
    for key, array in template.items():
        if array.dtype.kind == "b":
            within[key] = np.clip(means[key], 0, 1)
        elif array.dtype.kind in "iu":
            limits = np.iinfo(array.dtype)
            within[key] = np.clip(
                means[key], limits.min, np.nextafter(float(limits.max + 1), 0) // 1
            )
    return within


def _for_arrays(report: Report) -> Report:
    """The bounds of the metrics' slots are in units of their own, and say nothing of the model."""
    bounds = {k: x for k, x in report.error_bounds.items() if not k.startswith("value['metrics']")}
    if len(bounds) == len(report.error_bounds):
        return report
    worst = max(bounds.values(), default=0.0)
    return dataclasses.replace(report, error_bound=worst, error_bounds=bounds)


def _checked(options: dict[str, Any]) -> dict[str, Any]:
    if unknown := options.keys() - _terms.OPTIONS:
        raise InputError(f"SecureGrid has no option {min(unknown)!r}")
    if not check_flag("mean", options.get("mean", True)):
        raise InputError("Flower's strategies average, so mean cannot be False")
    if options.get("privacy") is not None:
        check_privacy("privacy", options["privacy"])
    elif options.get("max_weight") is None:
        raise InputError("give max_weight, a public limit on any node's number of examples")
    else:
        check_positive("max_weight", options["max_weight"])
    return options | {"mean": True}


def _failure(message: Message, reason: str) -> Message:
    return Message(Error(ErrorCode.UNKNOWN, reason), reply_to=message)
