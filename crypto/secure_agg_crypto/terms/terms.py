"""What is summed, as one value that can be saved, shown, compared and approved."""

import dataclasses
import functools
import json
import unicodedata
from collections.abc import Callable
from typing import Any, Self

from secure_agg_crypto.checks import check_flag, check_integer, check_positive
from secure_agg_crypto.errors import InputError, Option, concerning, respell_options
from secure_agg_crypto.files import StrPath
from secure_agg_crypto.privacy.accounting import Privacy, check_privacy
from secure_agg_crypto.structure import descriptions, exclusion, labelling, sizes
from secure_agg_crypto.structure.structure import Structure
from secure_agg_crypto.structure.tables import Column, Table
from secure_agg_crypto.terms import bounds, sensitivities, terms_files, totals
from secure_agg_crypto.terms.bounds import Bound, ByPath
from secure_agg_crypto.terms.model_digests import Digests, check_digests, first_conflict
from secure_agg_crypto.terms.schemes import Schemes

DEFAULT_PRECISION = 22
MAX_NAME_LENGTH = 200


def _option(default: Any, check: Callable[[str, Any], Any], *, new: bool = False) -> Any:
    """Declares an option. Members of release 0.1 do not know a `new` one."""
    return dataclasses.field(default=default, metadata={"check": check, "new": new})


def _check_name(option: str, name: object) -> str:
    if not (isinstance(name, str) and len(name) <= MAX_NAME_LENGTH):
        raise InputError(Option(option), f" must be text of up to {MAX_NAME_LENGTH} characters")
    if hidden := [character for character in name if not character.isprintable()]:
        raise InputError(
            Option(option), f" holds the invisible character U+{ord(hidden[0]):04X}; retype it"
        )
    return unicodedata.normalize("NFC", name)  # Or two spellings would be two rounds.


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Terms:
    """The public terms of a sum or mean: its tensors, their bounds, and how they are encoded.

    Terms hold no values. Each bound is one number, or a structure of them. In a dict, a key that
    `like` lacks is a pattern for the tensors' dotted names: `{"*": 8, "*running_var": 1e4}`. A name
    beats a pattern, a later pattern an earlier one, and any pattern `*`.

    >>> terms = sa.Terms({"cases": 0}, name="week 12", max_input=100)
    >>> sa.secure_sum([{"cases": n} for n in (12, 9, 11)], terms=terms).value["cases"].item()
    32

    Args:
        like: A value with the containers, shapes and dtypes that clients must give.
        name: What the round is for.
        mean: Average in place of summing.
        max_input: Integers are in `[0, max_input]`. The sum is exact.
        max_total: The most that each integer tensor's values add up to, as in a vote. A list of
            single numbers is one tensor, and so is each column of a table. It needs `max_input`
            or booleans, and no privacy. Each client checks its own, and only `Prio3` proves it.
        bitwidth: The sum is taken modulo `2**(bitwidth + ceil(log2(clients)))`.
        modulus: The sum is taken modulo this number.
        float_bound: A limit on each float's size. Floats need one.
        clip: Clip and count floats beyond the bound, in place of refusing them.
        max_weight: A limit on each client's weight. With it, the mean is weighted.
        whole_weights: Weights are whole numbers, such as counts of examples. This saves 20 bits
            a value.
        precision_bits: The bits of fixed point across `[-float_bound, float_bound]`. By default 22,
            and for float64 up to 50.
        bits: Each float takes exactly so many bits on the wire, and is rounded without bias.
        l2_bound: A limit on the norm of all of a client's floats that have no `float_bound`. A
            longer value is scaled down.
        updates: Clients send their floats' difference from the broadcast, to which the bounds then
            apply. The result is the broadcast plus the mean difference.
        privacy: The differential privacy that the clients' noise gives.
        exclude: Names or patterns of tensors that are never read or sent, and are absent from the
            result. `like` and each client's value may have or lack them.
        model_settings: Digests of a model folder's settings, as `secure-agg terms` writes them.
            `secure-agg join` checks its own folder against them.

    Raises:
        InputError: An option is out of range or clashes with another, or a float has no bound.

    Bounds:

    - A number over a container covers every tensor in it, and None gives no bound. A DataFrame's
      column is a tensor, and so is a whole Series.
    - Patterns are a shell's, with `*`, `?` and `[...]`, and `*` crosses dots. Inside a nested dict,
      names start from there. The same holds for `exclude` and `sensitivity`.
    - A pattern that matches nothing is an error in a bound. In `exclude` it is not, so check
      `terms.like` for a typo.
    - A value outside `[0, 2**bitwidth)` gives a warning. With `modulus`, inputs may be negative.
      NaN and infinity are errors, also with `clip`.
    - Give a loss beside an update its own bound, as in `l2_bound=1, float_bound={"loss": 100}`, or
      it is scaled down and takes the update with it. Under `updates`, broadcast 0 for it.
    - A container goes with its last excluded tensor. A named tuple or class that loses a field
      becomes a dict, and so does a list with a gap, by position. A broadcast keeps its excluded
      tensors, but under `updates` drop a DataFrame's excluded columns from it.

    Precision:

    - A float is rounded to a step of `2 * float_bound / 2**precision_bits`, or a finer one with
      weights. A sum of float64 gets 50 bits, with the step raised to a power of two. Their mean
      gets as few as 42 if that keeps a value within 64 bits on the wire, and either gets fewer if
      it would pass 128.
    - The caller or the server gets one `RuntimeWarning`, which names up to five tensors, if a
      tensor's error bound is over 1% of its largest entry. That is usual at few `bits`.
    - A tensor that rounds to all zeros gives a warning at its client alone, since the server cannot
      tell it from true zeros. If warnings are errors, the text goes to the `secure_agg` logger, and
      the round goes on.

    With `bits`, `l2_bound` or `updates`:

    - `bits` with `float_bound` needs `2**bits > 2 * clients`, and `error_bound` always holds.
    - `l2_bound` rotates the floats, which pads a long vector by under 1% and a short one by more.
      It takes 32 bits by default. An integer tensor beside it is summed on its own.
    - With either, weights take no bits from a value, but are scaled by `max_weight`.
    - An update is measured from the broadcast as the client's float dtype holds it, so a client
      that changes nothing sends zeros. An integer tensor is averaged as it is. The broadcast needs
      each float tensor's path and shape, and may hold other things besides.

    Labels:

    - A Series or DataFrame is matched to that of `like` by label. An absent row or column is zeros,
      and under `updates` too that is its value and not its change. An unknown label is an error,
      and so is a repeated one unless the rows are in exactly the public order. A text column or a
      missing value is an error too, and a column of another dtype is taken if it converts exactly.
    - Under `privacy` each of those errors is only a warning in that client's log. Unknown labels
      are dropped, repeated ones are added, and a cell that is no number is zero.
    - Levels and axes are matched by name. If names do not settle it and two share several labels,
      it is an error if `like` names them, and otherwise they are taken in order. A level with
      another name is taken, with a warning, where no mix-up is possible.
    - Labels that mean the same match: `(0, 18]` and `(0.0, 18.0]`, a date and its midnight, one
      instant in two zones, and all of None, NaN, NA and NaT. Those that only look alike differ: `1`
      and `"1"`, None and `"None"`, and quarters of different fiscal years. True matches 1, and the
      text of a date or interval the thing itself, if `like` has no closer label.
    - In a file or at another party, times keep their offsets and lose the zone's name.
    - A plain array is taken to be in the order of `like`, and a broadcast arrives as one. If `like`
      has no labels, a client's value is added by position, with a warning unless its labels are 0,
      1, 2 and so on.

    Terms are immutable and hashable. They are equal if each tensor has the same path, shape, dtype,
    labels and bound, and the other options agree, `name` included. The order of keys and the kinds
    of container do not count, nor do names of levels that only one side has.

    A dataclass or attrs class in `like` is rebuilt without running `__init__`. In a file and at
    another party it is a dict of its fields, and clients may give either. Keys other than strings
    and integers work only in simulation.

    These are refused: `max_weight` without `mean`; `whole_weights` without `max_weight`; `bitwidth`
    or `modulus` with `mean`; `max_input` with `max_weight`; `max_total` for single numbers alone;
    two bounds for one tensor; `precision_bits` with `bits`, or with `l2_bound` alone; `l2_bound` if
    every float has a `float_bound`. `Privacy` lists what it refuses.
    """

    like: Any
    _: dataclasses.KW_ONLY
    name: str = _option("", _check_name)
    mean: bool = _option(False, check_flag)
    max_input: Any = None
    max_total: Any = None
    bitwidth: Any = None
    modulus: Any = None
    float_bound: Any = None
    clip: bool = _option(False, check_flag)
    max_weight: float | None = _option(None, check_positive)
    whole_weights: bool = _option(False, check_flag, new=True)
    precision_bits: int | None = _option(None, functools.partial(check_integer, least=2, most=52))
    bits: int | None = _option(None, functools.partial(check_integer, least=2, most=64), new=True)
    l2_bound: float | None = _option(None, check_positive, new=True)
    updates: bool = _option(False, check_flag, new=True)
    privacy: Privacy | None = _option(None, check_privacy, new=True)  # noqa: RUF009
    exclude: Any = _option((), exclusion.check_patterns)  # noqa: RUF009
    model_settings: Digests | None = None

    def __post_init__(self) -> None:
        settle = functools.partial(object.__setattr__, self)
        if self.model_settings is not None:
            settle("model_settings", check_digests("model_settings", self.model_settings))
        for name, field in _OPTIONS.items():
            if (given := getattr(self, name)) is not field.default:
                settle(name, field.metadata["check"](name, given))
        if isinstance(self.like, Terms):
            raise InputError("like is an example of a value, found Terms; give those as terms")
        with concerning("like"):
            settle("like", Structure.of(self.like, exclude=self.exclude))
        sizes.check_count(self.like)
        if isinstance(self.float_bound, str | bytes | bool):  # Even if no tensor needs it.
            check_positive("float_bound", self.float_bound)
        limits = {option: getattr(self, option) for option in bounds.OPTIONS}
        if self.l2_bound or self.updates:  # These tell a list's floats from its integers.
            settle("like", self.like.in_order())
        if (
            self.max_total is not None
            or sensitivities.is_by_tensor(self.privacy)
            or (self.privacy and self.privacy.sampling_rate)
            or any(bounds.reaches_into_lists(self.like, *given) for given in limits.items())
        ):
            settle("like", self.like.unfolded())
        if self.privacy and sensitivities.is_by_tensor(self.privacy):
            settle("privacy", sensitivities.matched(self.privacy, self.like))
        matched = bounds.match_bounds(self.like, limits)
        settle("_bounds", tuple(matched))
        for option in bounds.OPTIONS:
            settle(option, self._shortest(option))
        settle("_schemes", Schemes.read(self, self.like.leaves, matched))
        if self.max_total is not None:
            settle("max_total", totals.shortest(self.like, schemes_of(self).totals))

    def save(self, path: StrPath) -> None:
        """Writes TOML that a person can read and edit.

        Args:
            path: The file, which is replaced whole or not at all.

        Raises:
            InputError: The file cannot be written, or a key cannot stand in one.
        """
        terms_files.write(path, *self._unfolded())

    @classmethod
    def load(cls, path: StrPath) -> Self:
        """Reads what `save` wrote.

        Args:
            path: The file.

        Returns:
            The terms. A dataclass comes back as a dict of its fields.

        Raises:
            InputError: The file is unreadable or wrong. The message gives the line.
        """
        known = [*_OPTIONS, *bounds.OPTIONS, "max_total", "model_settings"]
        try:
            structure, settings = terms_files.read(path, known)
            with concerning(str(path)):
                return cls(structure, **settings)
        except InputError as error:
            respell_options(error)  # The fault is in the file, which has keywords.
            raise

    def __eq__(self, other: object) -> bool:
        """Equal terms give the same sums. The order of a dict's keys does not count."""
        if not (isinstance(other, Terms) and self._meaning == other._meaning):
            return False
        return labelling.same_columns(self.like, other.like)

    def __hash__(self) -> int:
        return hash(self._meaning)

    def __repr__(self) -> str:
        settings = "".join(f", {name}={value!r}" for name, value in self._settings().items())
        count = len(self.like.leaves)
        return f"Terms(<{count} tensor{'s' * (count != 1)}>{settings})"

    def __str__(self) -> str:
        return terms_files.to_text(*self._unfolded())

    @functools.cached_property
    def _meaning(self) -> tuple[Any, ...]:
        paths, shapes, owners = self.like.tensors()
        rules = [(x.dtype, b) for x, b in zip(self.like.leaves, bounds_of(self), strict=True)]
        tensors = frozenset(zip(paths, shapes, map(rules.__getitem__, owners), strict=True))
        tables = [x for x in self.like.root.walk() if isinstance(x, Column | Table)]
        labels = frozenset((table.path, table.rows) for table in tables)
        options = (getattr(self, name) for name in _OPTIONS)
        most = frozenset((total.path, total.most) for total in schemes_of(self).totals)
        return tensors, labels, *options, most, json.dumps(self.model_settings)

    def _unfolded(self) -> tuple[Structure, dict[str, Any]]:
        """The structure and settings with each number of a list on its own, as in a file."""
        paths, _, owners = self.like.tensors()
        pairs = list(zip(paths, map(bounds_of(self).__getitem__, owners), strict=True))
        settings = self._settings()
        for option in [name for name in bounds.OPTIONS if isinstance(settings.get(name), ByPath)]:
            settings[option] = ByPath((p, b.value) for p, b in pairs if b.option == option)
        if self.privacy:
            settings["privacy"] = _privacy_fields(self.privacy)
            if sensitivities.is_by_tensor(self.privacy):
                settings["sensitivity"] = settings["privacy"].pop("sensitivity")
        return self.like.unfolded(), settings

    def _settings(self) -> dict[str, Any]:
        """The options that are not at their defaults."""
        fields = dataclasses.fields(self)[1:]
        return {f.name: getattr(self, f.name) for f in fields if getattr(self, f.name) != f.default}

    def _shortest(self, option: str) -> Any:
        """One number if it covers every tensor of its kind, and otherwise each tensor's own."""
        pairs = zip(self.like.leaves, bounds_of(self), strict=True)
        suited = [(leaf, bound) for leaf, bound in pairs if bounds.suits(option, leaf)]
        own = ByPath((leaf.path, bound.value) for leaf, bound in suited if bound.option == option)
        if len(own) == len(suited) and len(set(own.values())) == 1:
            return next(iter(own.values()))
        return own or None


_OPTIONS = {field.name: field for field in dataclasses.fields(Terms) if field.metadata}


def _privacy_fields(privacy: Privacy) -> dict[str, Any]:
    return {name: x for name, x in vars(privacy).items() if x is not None}


def bounds_of(terms: Terms) -> tuple[Bound, ...]:
    """Each tensor's bound."""
    found: tuple[Bound, ...] = vars(terms)["_bounds"]
    return found


def schemes_of(terms: Terms) -> Schemes:
    """How the terms are encoded. Nothing that encodes or decodes reads their options."""
    found: Schemes = vars(terms)["_schemes"]
    return found


def approves(approved: Terms, offered: Terms) -> bool:
    """Whether terms are equal but for digests of a model's files that only one side has."""
    conflict = first_conflict(offered.model_settings, approved.model_settings)
    alike = not conflict and offered._meaning[:-1] == approved._meaning[:-1]
    return alike and labelling.same_columns(approved.like, offered.like)


def first_difference(offered: Terms, approved: Terms) -> str:
    """Says how two unequal terms differ."""
    if conflict := first_conflict(offered.model_settings, approved.model_settings):
        return "the model's {} differs in {}".format(*conflict)
    for name in (*_OPTIONS, *bounds.OPTIONS):
        theirs, ours = getattr(offered, name), getattr(approved, name)
        if theirs != ours and not (isinstance(theirs, ByPath) or isinstance(ours, ByPath)):
            return f"{name} is {theirs!r}, not {ours!r}"
    if offered.max_total != approved.max_total:
        return f"max_total is {offered.max_total!r}, not {approved.max_total!r}"
    if paths := {tensor[0] for tensor in offered._meaning[0] ^ approved._meaning[0]}:
        return f"the shape, dtype or bound of {min(paths)} differs, or only one side has it"
    return "the labels differ"


def require_max_weight(max_weight: object) -> None:
    if max_weight is None:
        raise InputError(
            "weights are hidden like values, so they need a public ", Option("max_weight")
        )


def new_options(terms: Terms) -> list[str]:
    """The options in use that members of release 0.1 do not know."""
    return [n for n, f in _OPTIONS.items() if f.metadata["new"] and getattr(terms, n) != f.default]


def describe_terms(terms: Terms) -> dict[str, Any]:
    """The terms as JSON. Every release refuses unknown `options`, and passes over other fields."""
    options = {name: getattr(terms, name) for name in ("mean", "max_weight", "clip")}
    options |= {name: getattr(terms, name) for name in new_options(terms)}
    options |= {"max_total": terms.max_total} if terms.max_total else {}
    each = list(map(bounds_of(terms).__getitem__, terms.like.tensors().owners))
    if terms.privacy:
        options["privacy"] = _privacy_fields(terms.privacy)
        if sensitivities.is_by_tensor(terms.privacy):  # A list, in the order of the tensors.
            options["privacy"]["sensitivity"] = list(terms.privacy.sensitivity.values())
    precision = terms.precision_bits or DEFAULT_PRECISION
    return {
        "like": descriptions.describe(terms.like),
        "options": {"bounds": each, "precision_bits": precision, **options},
        "name": terms.name,
        "default_precision": terms.precision_bits is None,
        **({"exclude": terms.exclude} if terms.exclude else {}),
        **({"model_settings": terms.model_settings} if terms.model_settings else {}),
        **({"labels": details} if (details := labelling.details_of(terms.like)) else {}),
    }


def read_terms(described: Any) -> Terms:
    """Reads a peer's description. Raises `ValueError`, `TypeError` or `LookupError`."""
    structure = descriptions.read(described["like"], described.get("labels"))
    options = {**described["options"]}
    limits = {option: ByPath() for option in bounds.OPTIONS}
    each = [Bound(*pair) for pair in options.pop("bounds")]
    if options.get("l2_bound") or options.get("updates"):  # As Terms would, once paths were set.
        structure = structure.in_order()
    owners = structure.tensors().owners.tolist()
    by_leaf = dict(zip(owners, each, strict=True))
    privacy = options.get("privacy")
    apart = "max_total" in options or (isinstance(privacy, dict) and "sampling_rate" in privacy)
    if isinstance(privacy, dict) and isinstance(own := privacy.get("sensitivity"), list):
        by_path = ByPath(zip(structure.tensors().paths, own, strict=True))
        options["privacy"], apart = privacy | {"sensitivity": by_path}, True
    if apart or each != [by_leaf[owner] for owner in owners]:
        structure, by_leaf = structure.unfolded(), dict(enumerate(each))
    for index, (option, number) in by_leaf.items():
        if option is not None:
            limits[option][structure.leaves[index].path] = number
    if structure.has_constants:
        raise ValueError("only a broadcast holds text")
    if isinstance(options.get("max_total"), dict):
        options["max_total"] = ByPath(options["max_total"])
    if unknown := options.keys() - {*_OPTIONS, "max_total"}:
        raise InputError(f"this member is too old for the option {min(unknown)!r}; upgrade it")
    if described.get("default_precision"):
        options["precision_bits"] = None
    options |= {option: given for option, given in limits.items() if given}
    options |= {name: described.get(name) for name in ("exclude", "model_settings")}
    return Terms(structure, name=described.get("name", ""), **options)
