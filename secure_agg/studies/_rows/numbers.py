"""Reads numbers from text and rounds them exactly, with halves away from zero as in Excel."""

import re
from decimal import ROUND_HALF_UP, Context, Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from secure_agg.studies._design import MAX_UNITS
from secure_agg.studies._rows.blocks import Texts, flags

OTHER_MARK = {".": ",", ",": "."}
_MAX_LENGTH = 400
_CONTEXT = Context(prec=2 * _MAX_LENGTH, rounding=ROUND_HALF_UP)
_SIGNS = str.maketrans("\u2212\u2019\u00a0\u202f\u2009", "-'   ") | {
    0xFEE0 + ord(x): ord(x)
    for x in "0123456789+-.,"  # Their full-width forms.
}
_FORMS = {
    mark: re.compile(
        rf"[-+]?(?=[{mark}]?\d)"
        rf"(?:\d*|[1-9]\d{{0,2}}([ '{other}])\d{{3}}(?:\1\d{{3}})*"
        rf"|[1-9]\d?(?:[{other}]\d\d)+[{other}]\d{{3}})"  # As in India: 1,23,456.
        rf"(?:[{mark}]\d*)?(?:[eE][-+]?\d{{1,4}})?",
        re.ASCII,
    )
    for mark, other in OTHER_MARK.items()
}


def either_way(mark: str) -> str:
    """The pattern of a number whose one mark may set off decimals or thousands."""
    return rf"^[-+]?[1-9][0-9]{{0,2}}[{mark}][0-9]{{3}}$"


def readings(text: str, decimal: str) -> list[Decimal]:
    """What the text may mean: nothing, one number, or two if its mark is in doubt."""
    if len(text) > _MAX_LENGTH:
        return []
    text, found = text.translate(_SIGNS).strip(), []
    for mark in decimal, OTHER_MARK[decimal]:
        if _FORMS[mark].fullmatch(text):
            digits = re.sub(f"[ '{OTHER_MARK[mark]}]", "", text)
            found.append(Decimal(digits.replace(mark, ".")))
            if not re.match(either_way(OTHER_MARK[decimal]), text):
                break
    return found


def units(number: Decimal, decimals: int) -> int:
    """Whatever lies beyond every range becomes the first number that does."""
    scaled, beyond = number.scaleb(decimals, _CONTEXT), Decimal(MAX_UNITS + 1)
    return int(max(beyond.copy_negate(), min(beyond, scaled)).to_integral_value(context=_CONTEXT))


def plain_units(
    texts: Texts, decimals: int, decimal: str
) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """The units of plain numbers, all at once, and where they are sure to equal those of `units`.

    Parsing and scaling err by under 2**-51 of the value, which matters only next to a half.
    """
    form = rf"^-?[0-9]{{1,16}}([{decimal}][0-9]{{1,40}})?([eE][-+]?[0-9]{{1,2}})?$"
    plain = pc.match_substring_regex(texts, form)
    texts = pc.if_else(plain, texts, "0")
    if decimal != ".":
        texts = pc.replace_substring(texts, decimal, ".")
    scaled = texts.cast(pa.float64()).to_numpy() * float(10**decimals)
    nearest = np.rint(scaled)
    sure = flags(plain) & (0.5 - np.abs(scaled - nearest) > np.abs(scaled) * 2.0**-50)
    return np.where(sure, nearest, 0).astype(np.int64), sure
