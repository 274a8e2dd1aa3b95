"""Compares the settings of model folders, with each other and with terms."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from secure_agg._model_files.model_meaning import CONTENT, HASHED, UNSET, Settings
from secure_agg._model_files.tensor_files import Input
from secure_agg_crypto.errors import InputError
from secure_agg_crypto.terms.model_digests import DIGITS, OTHERS, Digests, first_conflict
from secure_agg_crypto.terms.terms import Terms

_WHY = "Tensors that mean different things cannot be summed; use models with the same settings"
_FACTOR = re.compile(r"lora[._](embedding_)?(a|down)\b", re.IGNORECASE)
_MOST_NAMED = 8


def digests(settings: Settings) -> Digests:
    return {
        file: {k: _digest(text) for k, text in table.items()} for file, table in settings.items()
    }


def compare(inputs: Sequence[Input]) -> list[str]:
    """Checks each input against all before it. Returns warnings of what only some of them state."""
    found = {each.path: each.settings() for each in inputs}
    distinct: dict[Path, Settings] = {}
    for path, settings in found.items():
        if settings not in distinct.values():
            for other, theirs in distinct.items():
                _compare_two(path, settings, other, theirs)
            distinct[path] = settings
    stated = [digests(settings) for settings in distinct.values()]
    return [line for path, own in found.items() for line in unchecked(path, own, stated)]


def _compare_two(path: Path, settings: Settings, other: Path, theirs: Settings) -> None:
    if conflict := first_conflict(settings, theirs):
        file, name = conflict
        values = [_shown(each[file].get(name)) for each in (settings, theirs)]
        detail = ": {} against {}".format(*values) if all(values) and name != CONTENT else ""
        raise InputError(f"{path} and {other} differ in {file}, in {name}{detail}. {_WHY}")


def check(path: Path, settings: Settings, terms: Terms) -> None:
    if conflict := first_conflict(digests(settings), terms.model_settings):
        file, name = conflict
        value = _shown(settings[file].get(name))
        detail = f", which is {value} here" if value else ""
        raise InputError(
            f"{path} does not fit the terms: its {file} differs from the agreed model's in "
            f"{name}{detail}. {_WHY}"
        )


def check_all(path: Path, settings: Settings, all_terms: Sequence[Terms]) -> list[str]:
    """Returns a warning of what could not be checked, if anything."""
    for terms in all_terms:
        check(path, settings, terms)
    stated = [terms.model_settings for terms in all_terms if terms.model_settings]
    lines = unchecked(path, settings, stated)
    agreed = {file: table for each in stated for file, table in each.items()}
    if agreed and (extra := _lacking(agreed, [digests(settings)])):
        lines.append(f"the terms have no {extra}, so that was not checked in {path}")
    return lines


def unchecked(path: Path, settings: Settings, others: Sequence[Digests]) -> list[str]:
    lacking = _lacking(settings, others)
    return [f"{path} has no {lacking}, so that was not checked"] if lacking else []


def _lacking(own: Digests, others: Sequence[Digests]) -> str:
    """The files, and the settings of other files, that only the others state."""
    unset, missing = _digest(UNSET), set[str]()
    for file, table in (pair for each in others for pair in each.items()):
        if file not in own:
            missing.add(file)
        elif OTHERS not in own[file]:
            names = (name for name in table.keys() - own[file].keys() if table[name] != unset)
            missing |= {f"{name} in {file}" for name in names}
    more = f" and {len(missing) - _MOST_NAMED} more" if len(missing) > _MOST_NAMED else ""
    return ", ".join(sorted(missing)[:_MOST_NAMED]) + more


def of_factors(names: Iterable[str]) -> list[str]:
    """A warning, if these are the tensors of a LoRA adapter."""
    warning = (
        "the mean of LoRA factors is not the mean of their product, unless all clients share one "
        "factor; for the mean of the models, merge each adapter into its base first"
    )
    return [warning] if any(map(_FACTOR.search, names)) else []


def _shown(text: str | None) -> str:
    return UNSET if text is None else "" if text.startswith(HASHED) else text


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:DIGITS]
