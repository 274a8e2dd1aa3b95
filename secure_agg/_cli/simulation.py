"""What `sum` and `simulate` share: this machine plays every party."""

from collections.abc import Callable
from typing import Any

from secure_agg._arrays import secure_mean, secure_sum
from secure_agg._ray.backend import Ray
from secure_agg_crypto.errors import InputError
from secure_agg_crypto.rounds.report import Result


def aggregate(loaders: list[Callable[[], Any]], *, mean: bool = False, **keywords: Any) -> Result:
    keywords.pop("whole_weights", None)  # `secure_mean` sees that from the weights.
    return secure_mean(loaders, **keywords) if mean else secure_sum(loaders, **keywords)


def choose_backend(name: str, address: str | None) -> Ray | str:
    if address is not None and name != "ray":
        raise InputError("--ray-address needs --backend ray")
    return Ray(address) if name == "ray" else name
