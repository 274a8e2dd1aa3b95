"""The key of the record's hashes, for a client that has no key file to derive it from."""

import os
from pathlib import Path

from secure_agg_crypto.errors import InputError
from secure_agg_crypto.files import StrPath, replacing

_KEY_BYTES = 32


def stored_input_key(state: StrPath) -> bytes:
    """Reads the key, which the first use makes. It is apart from the record, which may be shown."""
    path = Path(state, "input.key")
    if not os.path.lexists(path):
        with replacing(path) as partial:
            partial.touch(0o600)
            partial.write_bytes(os.urandom(_KEY_BYTES))
    try:
        whole = path.is_file() and path.stat().st_size == _KEY_BYTES
        if whole and any(key := path.read_bytes()):  # A crash can leave a file of zeros.
            return key
        cause = f"it is damaged, and does not hold a key of {_KEY_BYTES} bytes"
    except OSError as error:
        cause = error.strerror or str(error)
    raise InputError(
        f"cannot use {path}: {cause}; restore it, or remove it, after which no earlier input is "
        "recognised as unchanged"
    )
