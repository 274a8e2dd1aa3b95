"""A sum or mean of arrays as a round of one step: the server's program, and the clients' work."""

import abc
import dataclasses
import functools
import json
import logging
import math
from collections.abc import Callable, Generator, Sequence
from typing import Any

from secure_agg_crypto.checks import quoted, reading
from secure_agg_crypto.encoding.arrays import ArrayEncoding
from secure_agg_crypto.encoding.sampling import sampled_sum
from secure_agg_crypto.encoding.updates import StartingModel
from secure_agg_crypto.errors import InputError, Option, Party, ProtocolError, concerning
from secure_agg_crypto.privacy.accounting import least_survivors
from secure_agg_crypto.rounds.broadcasts import (
    broadcast_needs,
    read_broadcast,
    read_form,
    starting_model_of,
    write_broadcast,
)
from secure_agg_crypto.rounds.cohort import Cohort
from secure_agg_crypto.rounds.messages import Opening
from secure_agg_crypto.rounds.revisions import (
    RELEASE_0_2,
    Needs,
    needs_of_noise,
    needs_of_schemes,
    needs_of_width,
)
from secure_agg_crypto.rounds.steps import (
    Contribution,
    Finished,
    RandomnessFor,
    Reject,
    SitOutError,
    Step,
    Summed,
    SumSpec,
    Workload,
)
from secure_agg_crypto.structure import descriptions
from secure_agg_crypto.structure.labelling import Labelled, informed, label_needs
from secure_agg_crypto.structure.nodes import ROOT, Reading
from secure_agg_crypto.structure.records import Records, refuse_records
from secure_agg_crypto.structure.sizes import check_memory
from secure_agg_crypto.structure.structure import Structure
from secure_agg_crypto.structure.tables import Table
from secure_agg_crypto.structure.tensors import Array, as_array
from secure_agg_crypto.terms.terms import (
    DEFAULT_PRECISION,
    Terms,
    describe_terms,
    new_options,
    read_terms,
    schemes_of,
)
from secure_agg_crypto.vectors import scratch
from secure_agg_crypto.vectors.packing import Buffer, packed_size

_MOST_KEPT_BYTES = 2**20
_NOTES_SHOWN = 10
log = logging.getLogger("secure_agg")


@dataclasses.dataclass(frozen=True, repr=False)
class Weighted:
    """What a client's callback returns in a round with weights. The weight is hidden too.

    Args:
        value: The client's value.
        weight: How much it counts in the mean, from 0 to the terms' `max_weight`.

    Example:
        >>> def train(model):
        ...     return sa.Weighted(model + 1, weight=120)  # It trained on 120 examples.
        >>> train(np.zeros(2)).weight
        120
    """

    value: Any
    weight: float


class ArrayProgram:
    """The server's part. The broadcast travels in the opening, or if `with_step` in the step."""

    def __init__(
        self, terms: Terms, clients: int, broadcast: Any = None, *, with_step: bool = False
    ) -> None:
        if not isinstance(terms, Terms):
            raise InputError(f"expected Terms(like, ...), found {type(terms).__name__}")
        check_memory(terms.like)
        self.terms = terms
        self.encoding = ArrayEncoding(terms, clients)
        self._clients = clients
        self._form, self.public = write_broadcast(broadcast, terms)
        self._step_broadcast: Buffer = b""
        if with_step:
            self._step_broadcast, self.public = scratch.joined(self.public), []
        self.starting_model = starting_model_of(
            terms, self._form, self.public or [self._step_broadcast]
        )
        self.least_clients = least_survivors(terms.privacy, clients)
        """The protocol must unmask no smaller sum."""
        self.max_corrupt = terms.privacy.max_corrupt if terms.privacy else 0.0

    @property
    def needs(self) -> Needs:
        """What this round uses that older members do not know."""
        needs = new_options(self.terms)
        if self._form and self._form.has_constants:
            needs.append("text, bytes or None in a broadcast")
        labels = label_needs(self.terms.like) | broadcast_needs(self.terms, self._form)
        return (
            dict.fromkeys(needs, RELEASE_0_2)
            | labels
            | needs_of_noise(self.terms.privacy, self._clients)
            | needs_of_schemes(schemes_of(self.terms))
            | needs_of_width(self.encoding)
        )

    def check_room(self, waiting: int) -> None:
        """For a server that may hold so many uploads at once. A result can be shared or widened."""
        uploads = waiting * packed_size(self.encoding.layout)
        results = sum(
            math.prod(x.shape) * max(2 * x.dtype.itemsize, 6) for x in self.terms.like.leaves
        )
        scratch.check_room(uploads + self.encoding.working_bytes + results)

    def describe(self) -> dict[str, Any]:
        """For the announcement."""
        broadcast = self._form and descriptions.describe(self._form)
        return {**describe_terms(self.terms), "broadcast": broadcast}

    def __call__(self, reject: Reject) -> Generator[Step, Summed, Finished]:
        total, included, context = yield Step(True, SumSpec.of(self.encoding), self._step_broadcast)
        decoded = self.encoding.decode(total, len(included), context)
        if self.starting_model:
            decoded = self.starting_model.add(decoded, self.encoding.float_limits)
        like = self.terms.like
        value = like.unflatten(decoded.arrays)
        labelled = Labelled.of(like, value, decoded.arrays) if like.has_labels else None
        return Finished(value, [decoded], labelled)


def read_value(terms: Terms, value: Any, who: Party | str) -> list[Array]:
    """A client's arrays. Under privacy it is warned, and not refused, if they do not fit."""
    refuse_records(value, ROOT)
    if schemes_of(terms).sampled:
        raise _no_records(value)
    private = schemes_of(terms).privacy is not None
    read = Reading(lenient=private, any_float=private or schemes_of(terms).updates)
    arrays: list[Array] = terms.like.flatten(value, read)
    for note in read.notes[:_NOTES_SHOWN]:
        log.warning("%s, under privacy: %s", who, quoted(note))
    if (more := len(read.notes) - _NOTES_SHOWN) > 0:
        log.warning("%s, under privacy: and %d more such changes", who, more)
    return arrays


def read_records(value: Any, who: Party) -> Records:
    if not isinstance(value, Records):
        with concerning(who):
            raise _no_records(value)
    return value


def _no_records(value: Any) -> InputError:
    return InputError(
        *("under ", Option("sampling_rate"), " a client's value is Records(count, values), "),
        f"given in Python; found {type(value).__name__}",
    )


def read_input(terms: Terms, value: Any, who: Party) -> list[Array]:
    """A client's arrays, and after them its weight if the terms have weights."""
    weighted = schemes_of(terms).weighting.max_weight is not None
    if weighted and not isinstance(value, Weighted):
        raise InputError(who, ": this round needs a weight")
    if isinstance(value, Weighted) and not weighted:
        raise InputError(
            who, ": this round takes no weight; the server must give ", Option("max_weight")
        )
    with concerning(who):
        arrays = read_value(terms, value.value if weighted else value, who)
        if weighted:
            arrays.append(as_array(value.weight, "its weight"))
    return arrays


class ArrayWork(Workload):
    """The clients' part. A subclass says where their values come from."""

    steps = 1
    starting_model: StartingModel | None = None
    watched = True
    """Whether a client's failure is seen by a server that is not to know its value."""

    def __init__(self, terms: Terms, encoding: ArrayEncoding, cohort: Cohort) -> None:
        self.terms = terms
        self.use_encoding(encoding)
        self.least_clip = encoding.least_clip
        self._names = cohort.names
        self.needs = needs_of_noise(terms.privacy, len(cohort))

    @abc.abstractmethod
    def value(self, client: int, broadcast: Buffer) -> Any:
        """A client's value, or in a round with weights its `Weighted`."""

    def use_encoding(self, encoding: ArrayEncoding) -> None:
        self._encoding = encoding
        self.secure = SumSpec.of(encoding)

    def step(
        self,
        client: int,
        index: int,
        broadcast: Buffer,
        personal: Buffer,
        randomness: RandomnessFor,
    ) -> Contribution:
        if len(personal):
            raise ProtocolError("a round of arrays takes no further values")
        who, value = Party(self._names[client]), self.value(client, broadcast)
        if scheme := schemes_of(self.terms).sampled:  # No input is kept: a sample is secret.
            records, drawn = read_records(value, who), randomness(self.secure)
            total = sampled_sum(records, self.terms.like, scheme, who, drawn, watched=self.watched)
            return Contribution(b"", self.secure, self._encoding.encode(total, who, drawn))
        arrays = read_input(self.terms, value, who)
        sent = self.starting_model.subtract(arrays) if self.starting_model else arrays
        vector = self._encoding.encode(sent, who, randomness(self.secure))
        return Contribution(b"", self.secure, vector, arrays)


def _read_description(text: str, clients: int) -> tuple[Terms, ArrayEncoding, Structure | None]:
    described = json.loads(text)
    terms = read_terms(described)
    check_memory(terms.like)
    return terms, ArrayEncoding(terms, clients), read_form(described["broadcast"])


_read_kept = functools.lru_cache(maxsize=4)(_read_description)
"""Training repeats its terms in each round, and a resumed client reads them for each message."""


class CallbackWork(ArrayWork):
    """One client, which reads the terms from the opening and gets its value from a callback."""

    def __init__(
        self, callback: Callable[[Any], Any], cohort: Cohort, described: Any, opening: Opening
    ) -> None:
        if described is None:
            raise ProtocolError("the server sent a computation; this client approved none")
        with reading("the server's description of the arrays"):
            keep = len(opening.announcement) <= _MOST_KEPT_BYTES
            read = _read_kept if keep else _read_description
            terms, encoding, self._form = read(json.dumps(described), len(cohort))
            super().__init__(terms, encoding, cohort)
        leaves = self._form.leaves if self._form else ()
        broadcast = sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in leaves)
        scratch.check_room(encoding.working_bytes + broadcast)
        self.readings = [terms]
        """What the server may mean: release 0.1 announces the default precision as a number."""
        if "default_precision" not in described and terms.precision_bits == DEFAULT_PRECISION:
            self.readings.append(dataclasses.replace(terms, precision_bits=None))
        self._callback = callback
        self._public = [buffer for buffer in opening.public if len(buffer)]

    def adopt_labels(self, approved: Sequence[Terms]) -> None:
        """The member's own terms may name levels that the server's do not."""
        if self.terms.like.has_labels and (own := [x for x in approved if x in self.readings]):
            like = informed(self.terms.like, own[0].like)
            if self.terms.updates and any(
                isinstance(x, Table) and x.reordered for x in like.root.walk()
            ):
                raise ProtocolError(
                    "the server's terms have a table's columns in another order, so this member "
                    "would misread the broadcast; agree on one terms file"
                )
            self.terms = dataclasses.replace(self.terms, like=like)

    def value(self, client: int, broadcast: Buffer) -> Any:
        if self._public and len(broadcast):
            raise ProtocolError("a round of arrays takes no further values")
        with reading("the server's broadcast"):
            data = self._public.pop() if self._public else broadcast
            model = read_broadcast(self._form, data)
            self.starting_model = starting_model_of(self.terms, self._form, [data])
            del data
        if (value := self._callback(model)) is None:
            raise SitOutError
        return value
