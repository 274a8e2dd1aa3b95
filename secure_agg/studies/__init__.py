"""Studies: joint statistics over several sites' rows, from one file that all approve."""

from secure_agg_crypto.errors import InputError

try:
    from secure_agg.studies._study import Study
except ModuleNotFoundError as error:
    raise InputError(
        f"studies need the extra `studies`, which brings {error.name}; in a clone, run "
        'pip install ".[studies]"'
    ) from None

__all__ = ["Study"]
