"""Keeps what a round produced when it cannot be written where it was asked for."""

import itertools
import logging
import os
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from secure_agg_crypto.errors import InputError, SecureAggError
from secure_agg_crypto.files import StrPath

RETRY_SECONDS = 5
FAULTS = (InputError, OSError, MemoryError)
log = logging.getLogger("secure_agg")


class UnwrittenError(SecureAggError):
    """A result was computed, and is not where it was asked for."""


def write_or_keep(
    write: Callable[[], object], copy: Callable[[Path], Path], what: str, state: StrPath | None
) -> None:
    """Calls `write`, or else has `copy` make a file in a private folder, and raises with its name.

    While neither works it tries both again, since the round may be impossible to repeat.
    """
    cause = "interrupted"
    try:
        for attempt in itertools.count():
            try:
                write()
                return
            except FAULTS as error:
                cause = str(error) or "there is not enough memory"
            for folder in [state, None] if state else [None]:
                if kept := _keep_in(folder, copy):
                    raise UnwrittenError(f"{cause}; {what} is kept as {kept}")
            if not attempt:
                log.warning(
                    "%s, and no copy could be kept. Leave this process running and make room "
                    "there or in the temporary folder: it tries again every %d seconds",
                    cause,
                    RETRY_SECONDS,
                )
            time.sleep(RETRY_SECONDS)
    except KeyboardInterrupt:
        raise UnwrittenError(f"{cause}; stopped before {what} was written, so it is lost") from None


def _keep_in(folder: StrPath | None, copy: Callable[[Path], Path]) -> Path | None:
    private = None
    try:
        private = tempfile.mkdtemp(prefix="secure-agg-unwritten-", dir=folder)
        kept = copy(Path(os.path.abspath(private)))
        kept.chmod(0o600)
    except FAULTS:
        if private is not None:
            shutil.rmtree(private, ignore_errors=True)
        return None
    return kept
