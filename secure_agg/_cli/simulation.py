"""What `sum` and `simulate` share: this machine plays every party."""

from collections.abc import Callable
from typing import Any

from secure_agg._arrays import secure_mean, secure_sum
from secure_agg._ray.backend import Ray
from secure_agg_crypto.errors import InputError
from secure_agg_crypto.rounds.report import Result
from secure_agg_crypto.terms.terms import Terms


def aggregate(loaders: list[Callable[[], Any]], terms: Terms, **keywords: Any) -> Result:
    if terms.mean:
        return secure_mean(loaders, terms=terms, **keywords)
    return secure_sum(loaders, terms=terms, **keywords)


def choose_backend(name: str, address: str | None) -> Ray | str:
    if address is not None and name != "ray":
        raise InputError("--ray-address needs --backend ray")
    return Ray(address) if name == "ray" else name
