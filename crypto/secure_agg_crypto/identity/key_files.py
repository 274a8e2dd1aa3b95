"""Key files: `NAME.key`, secret and optionally under a passphrase, and `NAME.pub`."""

import os
import unicodedata
from pathlib import Path
from typing import Any

import tomli_w
from nacl import exceptions, pwhash, secret

from secure_agg_crypto.checks import shown
from secure_agg_crypto.errors import InputError
from secure_agg_crypto.files import StrPath
from secure_agg_crypto.identity import toml_files
from secure_agg_crypto.identity.identities import Identity, PublicIdentity, checked_name
from secure_agg_crypto.primitives.keys import KEY_BYTES, BoxSecretKey, SigningKey

VERSION = 1
_SECRET_FORMAT = "secure-agg-secret-key"
_PUBLIC_FORMAT = "secure-agg-public-key"
_PASSES, _MEMORY = 3, 256 * 2**20
_MAX_PASSES, _MAX_MEMORY = 16, 2**30


def generate_key(name: str, folder: StrPath, *, passphrase: str | None = None) -> Path:
    """Writes `NAME.key` (mode 0600) and `NAME.pub`, never over a file. Returns the first's path."""
    identity = Identity.generate(checked_name(name))
    if name.startswith(".") or set(name) & set('/\\:*?"<>|'):
        raise InputError(f"{shown(name)} cannot name a file; leave out slashes and the like")
    public = {"version": VERSION, "name": identity.name, "key": identity.public.key_text}
    private: dict[str, Any] = {"format": _SECRET_FORMAT, **public}
    raw = identity.signing_key.reveal() + identity.box_key.reveal()
    if passphrase is not None:
        if not passphrase:
            raise InputError("the passphrase is empty")
        salt = os.urandom(pwhash.argon2id.SALTBYTES)
        private["argon2id"] = {"salt": salt.hex(), "passes": _PASSES, "memory": _MEMORY}
        raw = bytes(_locker(passphrase, **private["argon2id"]).encrypt(raw))
    key_path, public_path = (Path(folder, f"{name}.{ending}") for ending in ("key", "pub"))
    _create(key_path, {**private, "secret": raw.hex()}, 0o600)
    try:
        _create(public_path, {"format": _PUBLIC_FORMAT, **public}, 0o644)
    except InputError:
        key_path.unlink()
        raise
    return key_path


def load_identity(path: StrPath, passphrase: str | None = None) -> Identity:
    table = _read(path, _SECRET_FORMAT)
    toml_files.check_fields(table, str(path), ("name", "key", "secret"), ("argon2id",))
    locked = "argon2id" in table
    if locked and passphrase is None:
        raise InputError(f"{path} is under a passphrase; give it")
    try:
        raw = bytes.fromhex(table["secret"])
        if locked:
            raw = _locker(passphrase or "", **table["argon2id"]).decrypt(raw)
        keys = SigningKey(raw[:KEY_BYTES]), BoxSecretKey(raw[KEY_BYTES:])
        identity = Identity(table["name"], *keys)
        if identity.public.key_text == table["key"]:
            return identity
    except (exceptions.CryptoError, ValueError, TypeError):
        pass
    cause = "the passphrase is wrong, or the file is" if locked else "the file is"
    raise InputError(f"{path}: {cause} damaged")


def needs_passphrase(path: StrPath) -> bool:
    return "argon2id" in _read(path, _SECRET_FORMAT)


def load_public(path: StrPath) -> PublicIdentity:
    table = toml_files.check_fields(_read(path, _PUBLIC_FORMAT), str(path), ("name", "key"))
    try:
        return PublicIdentity.parse(table["name"], table["key"])
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _read(path: StrPath, kind: str) -> dict[str, Any]:
    return toml_files.parse(toml_files.read_text(path), path, kind, VERSION)


def _locker(passphrase: str, salt: str, passes: int, memory: int) -> secret.SecretBox:
    if passes > _MAX_PASSES or memory > _MAX_MEMORY:
        raise ValueError("Argon2id's cost is over the limit")
    password = unicodedata.normalize("NFC", passphrase).encode(errors="surrogateescape")
    key = pwhash.argon2id.kdf(KEY_BYTES, password, bytes.fromhex(salt), passes, memory)
    return secret.SecretBox(key)


def _create(path: Path, table: dict[str, Any], mode: int) -> None:
    created = False
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            created = True
            tomli_w.dump(table, file)
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        if created:
            path.unlink()
        elif os.path.lexists(path):
            raise InputError(f"{path} exists and is never overwritten; move it away") from None
        raise InputError(f"cannot write {path}: {error.strerror}") from None
