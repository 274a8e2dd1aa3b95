"""Compares the settings of model folders, with each other and with terms."""

import hashlib
import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from secure_agg._cli.model_meaning import CONTENT, HASHED, Settings
from secure_agg._cli.tensor_files import Input
from secure_agg_crypto.encoding.model_digests import DIGITS, Digests, first_conflict
from secure_agg_crypto.encoding.terms import Terms
from secure_agg_crypto.errors import InputError

_WHY = "Tensors that mean different things cannot be summed; use models with the same settings"
_FACTOR = re.compile(r"lora[._](embedding_)?(a|down)\b", re.IGNORECASE)
log = logging.getLogger("secure_agg")


def digests(settings: Settings) -> Digests:
    return {
        file: {k: hashlib.sha256(text.encode()).hexdigest()[:DIGITS] for k, text in table.items()}
        for file, table in settings.items()
    }


def compare(inputs: Sequence[Input]) -> list[str]:
    """Checks each file against the first input that has it. Returns warnings of what is missing."""
    found = {each.path: each.settings() for each in inputs}
    known: Settings = {}
    owners: dict[str, Path] = {}
    for path, settings in found.items():
        if conflict := first_conflict(settings, known):
            file, name = conflict
            values = _shown(settings[file].get(name)), _shown(known[file].get(name))
            detail = ": {} against {}".format(*values) if all(values) and name != CONTENT else ""
            raise InputError(
                f"{path} and {owners[file]} differ in {file}, in {name}{detail}. {_WHY}"
            )
        known, owners = settings | known, dict.fromkeys(settings, path) | owners
    return [line for path, own in found.items() for line in unchecked(path, own, known)]


def check(path: Path, settings: Settings, terms: Terms) -> None:
    if conflict := first_conflict(digests(settings), terms.model_settings):
        file, name = conflict
        value = _shown(settings[file].get(name))
        detail = f", which is {value} here" if value else ""
        raise InputError(
            f"{path} does not fit the terms: its {file} differs from the agreed model's in "
            f"{name}{detail}. {_WHY}"
        )


def check_all(path: Path, settings: Settings, all_terms: Iterable[Terms]) -> None:
    """For a member that is about to upload. It is warned of what could not be checked."""
    expected: dict[str, Mapping[str, str]] = {}
    for terms in all_terms:
        check(path, settings, terms)
        expected |= terms.model_settings or {}
    for line in unchecked(path, settings, expected):
        log.warning("%s", line)


def unchecked(path: Path, settings: Settings, expected: Digests | None) -> list[str]:
    """A warning, if the input lacks files that the others have."""
    missing = [file for file in sorted(expected or ()) if file not in settings and "," not in file]
    names = ", ".join(missing[:8]) + " and more" * (len(missing) > 8)
    return [f"{path} has no {names}, so those settings were not checked"] if missing else []


def of_factors(names: Iterable[str]) -> list[str]:
    """A warning, if these are the tensors of a LoRA adapter."""
    warning = (
        "the mean of LoRA factors is not the mean of their product, unless all clients share one "
        "factor; for the mean of the models, merge each adapter into its base first"
    )
    return [warning] if any(map(_FACTOR.search, names)) else []


def _shown(text: str | None) -> str:
    return "unset" if text is None else "" if text.startswith(HASHED) else text
