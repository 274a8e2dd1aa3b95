"""The options that say what is summed and how. A new one is one field of `TermsOptions`."""

import dataclasses
import functools
import inspect
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Annotated, Any

from typer import Option

from secure_agg._cli.flags import flag_for, keep_keywords
from secure_agg._cli.subject import Subject
from secure_agg._model_files.tensor_files import Input, named
from secure_agg_crypto.checks import shown
from secure_agg_crypto.errors import InputError
from secure_agg_crypto.privacy.accounting import Privacy
from secure_agg_crypto.structure import blocks
from secure_agg_crypto.structure.tensors import is_float
from secure_agg_crypto.terms.patterns import assign, is_excluded
from secure_agg_crypto.terms.terms import Terms

_BY_NAME = "Repeat it with a tensor's name, or a pattern such as '*.bias', for its own bound."
_PRIVACY = [field.name for field in dataclasses.fields(Privacy)]


@dataclasses.dataclass(frozen=True)
class TermsOptions:
    """Each field is a flag wherever `takes_terms` is used, and goes to `Terms` or `Privacy`."""

    mean: Annotated[bool, Option("--mean", help="Average in place of summing.")] = False
    float_bound: Annotated[
        list[str] | None,
        Option(
            metavar="[PATTERN=]B",
            help=f"A public limit on each float's size. Floats need one. {_BY_NAME}",
        ),
    ] = None
    max_input: Annotated[
        list[str] | None, Option(metavar="[PATTERN=]M", help=f"Integers are in [0, M]. {_BY_NAME}")
    ] = None
    max_total: Annotated[
        list[str] | None,
        Option(
            metavar="[PATTERN=]T",
            help=f"With --max-input: each tensor's values add up to T at most. {_BY_NAME}",
        ),
    ] = None
    exclude: Annotated[
        list[str] | None,
        Option(
            metavar="PATTERN",
            help="Never read or send these tensors. An output has the template's. Repeat it for "
            "more.",
        ),
    ] = None
    max_weight: Annotated[
        float | None, Option(metavar="W", help="With --mean: a public limit on each weight.")
    ] = None
    whole_weights: Annotated[
        bool, Option("--whole-weights", help="Weights are whole numbers, which saves bytes.")
    ] = False
    clip: Annotated[
        bool, Option("--clip", help="Clip floats beyond the bound, and count them.")
    ] = False
    precision_bits: Annotated[
        int | None, Option(metavar="BITS", help="Bits of fixed point across [-B, B], from 2 to 52.")
    ] = None
    bits: Annotated[
        int | None,
        Option(metavar="N", help="Send each float in N bits, from 2 to 64, rounded without bias."),
    ] = None
    l2_bound: Annotated[
        float | None,
        Option(
            metavar="C",
            help="Scale a client's floats down to this norm at most. Those with a --float-bound "
            "stay outside it.",
        ),
    ] = None
    updates: Annotated[
        bool,
        Option(
            "--updates",
            help="With --mean: send and bound the difference from the starting model.",
        ),
    ] = False
    epsilon: Annotated[
        float | None,
        Option(metavar="E", help="Add noise, for this privacy loss over all --rounds."),
    ] = None
    delta: Annotated[
        float | None,
        Option(metavar="D", help="With --epsilon: the chance of a greater loss, such as 1e-6."),
    ] = None
    rounds: Annotated[
        int | None, Option(metavar="N", help="How many rounds share --epsilon. By default 1.")
    ] = None
    sensitivity: Annotated[
        list[str] | None,
        Option(
            metavar="[PATTERN=]S",
            help="For noise on integers: the most that one person changes them all, as an L2 norm. "
            "Nothing checks it. Repeat it with names or patterns, and each number is for one "
            "tensor.",
        ),
    ] = None
    sampling_rate: Annotated[
        float | None,
        Option(
            metavar="Q",
            help="Hide each record: a round takes each with this chance, and --l2-bound is for "
            "one record. Members give sa.Records, from Python.",
        ),
    ] = None
    max_dropout: Annotated[
        float | None,
        Option(
            metavar="FRACTION",
            help=f"With --epsilon: the share that may drop out. By default {Privacy.max_dropout}.",
        ),
    ] = None
    max_corrupt: Annotated[
        float | None,
        Option(
            metavar="FRACTION",
            help=f"The share whose noise does not count. By default {Privacy.max_corrupt}.",
        ),
    ] = None

    def _privacy(self, like: Any) -> Privacy | None:
        given = {name: x for name in _PRIVACY if (x := getattr(self, name)) is not None}
        if not given:
            return None
        if missing := [flag_for(name) for name in ("epsilon", "delta") if name not in given]:
            raise InputError(f"{flag_for(next(iter(given)))} needs {' and '.join(missing)}")
        given["sensitivity"] = _by_tensor("sensitivity", self.sensitivity, float, like)
        return Privacy(**given)

    def flags(self) -> list[str]:
        """Those that were given."""
        given = [name for name, x in vars(self).items() if x is not None and x is not False]
        return list(map(flag_for, given))

    def idle_exclusions(self, inputs: Iterable[Input]) -> list[str]:
        """Warnings, since a mistyped pattern lets a tensor be sent."""
        likes = (each.excluding(()).like() for each in inputs if self.exclude)
        names = {name for like in likes if isinstance(like, dict) for name in like}
        return [
            f"--exclude {shown(pattern)} matches no tensor here; check its spelling"
            for pattern in self.exclude or ()
            if not any(is_excluded(name, [pattern]) for name in names)
        ]

    def terms(self, like: Any, **more: Any) -> Terms:
        """`Terms` checks the options, alone and together. `more` holds its other keywords."""
        return Terms(like, **self.keywords(like) | more)

    def keywords(self, like: Any) -> dict[str, Any]:
        """The options that were given, as `Terms(like, ...)` takes them."""
        given = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        given["float_bound"] = _by_tensor("float_bound", self.float_bound, float, like)
        given["max_input"] = _by_tensor("max_input", self.max_input, int, like)
        given["max_total"] = _by_tensor("max_total", self.max_total, int, like)
        defaults = vars(TermsOptions())
        keywords = {k: x for k, x in given.items() if x != defaults[k] and k not in _PRIVACY}
        if privacy := self._privacy(like):
            keywords["privacy"] = privacy
        return keywords


def fixed_terms(subject: Subject) -> Terms | None:
    """Those of a file in place of the flags, if there is one. Later messages name its keywords."""
    if subject.path is not None:
        keep_keywords(["name", *vars(TermsOptions())])
    return subject.terms


def starting_model(like: Input | None, exclude: Sequence[str] = ()) -> Any:
    """What updates differ from."""
    if like is None:
        raise InputError("a round of updates needs --like, with the model the clients started from")
    model = like.excluding(exclude).load()
    for name, array in named(model).items():
        if is_float(array.dtype) and not math.isfinite(blocks.peak(array)):
            raise InputError(
                f"{like.path}: {name[:200]!r} holds NaN or infinity, so no update fits; "
                "if it is a constant mask, leave it out with --exclude"
            )
    return model


def takes_terms(command: Callable[..., None]) -> Callable[..., None]:
    """Shows Typer the fields of `TermsOptions` in place of a command's parameter of that type."""
    own = inspect.signature(command).parameters
    shared = inspect.signature(TermsOptions).parameters
    (slot,) = (name for name, parameter in own.items() if parameter.annotation is TermsOptions)
    parameters = [
        parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for name in own
        for parameter in (shared.values() if name == slot else [own[name]])
    ]

    @functools.wraps(command)
    def expanded(**arguments: Any) -> None:
        options = TermsOptions(**{name: arguments.pop(name) for name in shared})
        command(**arguments, **{slot: options})

    vars(expanded)["__signature__"] = inspect.Signature(parameters)
    expanded.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return expanded


def _by_tensor(
    option: str, texts: list[str] | None, number: type[float] | type[int], like: Any
) -> Any:
    """One number, or a dict by name, as `Terms` takes them."""
    plain = None
    rules: dict[str, float] = {}
    for text in texts or ():
        pattern, equals, digits = text.rpartition("=")
        try:
            bound = number(digits)
        except ValueError:
            kind = "a number" if number is float else "a whole number"
            raise InputError(
                f"{flag_for(option)} takes {kind} or PATTERN=NUMBER, found {text!r}"
            ) from None
        if equals:
            pattern *= 1 + (pattern == "*")  # Here the plain number is the default, and not `*`.
            rules.pop(pattern, None)  # A repeated pattern counts where it came last.
            rules[pattern] = bound
        else:
            plain = bound
    if not rules:
        return plain
    floats = option == "float_bound"
    suited = [name for name, array in named(like).items() if is_float(array.dtype) == floats]
    own, idle = assign(rules, suited)
    if idle:  # `Terms` would pass over a float's bound that names an integer.
        kind = "float" if floats else "integer"
        example = f"; one is named {suited[0]!r}" if suited else ""
        raise InputError(f"{flag_for(option)}: {idle[0]!r} matches no {kind} tensor{example}")
    return dict.fromkeys(suited, plain) | own if isinstance(like, dict) else own[suited[0]]
