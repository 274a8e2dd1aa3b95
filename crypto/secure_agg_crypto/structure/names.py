"""The names that people give tensors: the keys of a path joined by dots, like `layers.0.bias`."""

import fnmatch
import functools
import re
from collections.abc import Callable

from secure_agg_crypto.structure.nodes import ROOT

_TEXT = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_KEY = re.compile(rf"\[(?:(?:np\.str_\()?({_TEXT})\)?|(.*?))\](?=\[|$)")


def dotted(path: str, within: str = ROOT) -> str:
    """A path's name inside the container at `within`. A lone tensor is named `value`."""
    keys = _KEY.findall(path, len(within))
    return ".".join([_unquoted(text) if text else other for text, other in keys]) if keys else ROOT


def _unquoted(text: str) -> str:
    """Undoes `repr`, without Python's parser, which threads cannot always share."""
    return text[1:-1].encode("ascii", "backslashreplace").decode("unicode_escape")


@functools.lru_cache(maxsize=64)
def matcher(*patterns: str) -> Callable[[str], bool]:
    """Whether a name is one of the patterns, or fits one as a shell has it. `*` crosses dots."""
    own, fits = set(patterns), re.compile("|".join(map(fnmatch.translate, patterns)) or "(?!)")
    return lambda name: name in own or fits.match(name) is not None
