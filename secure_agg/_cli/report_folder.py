"""The folder of a study's report. It appears whole or not at all, and replaces no file."""

import hashlib
import os
import zipfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from secure_agg._model_files import outputs, reading, rescue
from secure_agg._model_files.tensor_files import SUFFIXES
from secure_agg_crypto.errors import InputError
from secure_agg_crypto.files import StrPath, creating_folder, replacing
from secure_agg_crypto.structure.structure import Structure

SIGNED_FILES = "report_files"
"""The field of a signed result that has each file's SHA-256, by name."""
_FILE_SUFFIXES = (".html", ".csv", ".xlsx", ".pdf", ".json", *SUFFIXES)
_LEAST_BYTES = 2**20


class ReportFolder:
    """Making this checks that it can be written. `render` gives the files of a published value."""

    is_folder = True
    labels: Structure | None = None

    def __init__(
        self, path: Path, in_use: Iterable[Path], render: Callable[[Any], dict[str, bytes]]
    ) -> None:
        self._path, self._render = path, render
        if path.suffix.lower() in _FILE_SUFFIXES:
            raise InputError(
                f"{path} is a file's name, and a study's --out is a folder, which gets report.html "
                "and a CSV for each statistic"
            )
        outputs.check_folder(path)
        for other in in_use:
            if Path(os.path.realpath(other)).is_relative_to(os.path.realpath(path)):
                raise InputError(f"{path} would also hold {other}; give the report its own folder")
        outputs.check_room(path, _LEAST_BYTES)

    def write(self, value: Any) -> None:
        self._write(self._render(value))

    def deliver(self, value: Any, state: StrPath | None = None) -> None:
        files = self._render(value)
        rescue.write_or_keep(
            lambda: self._write(files), lambda folder: _zipped(files, folder), "the report", state
        )

    def _write(self, files: dict[str, bytes]) -> None:
        with creating_folder(self._path) as partial:
            for name, content in files.items():
                (partial / name).write_bytes(content)


def compare(folder: Path, signed: Any) -> tuple[list[str], list[str]]:
    """The signed files that are changed or missing, and the files there that were not signed."""
    if not isinstance(signed, dict):
        raise InputError(f"the signed result's {SIGNED_FILES} is not a table of files")
    with reading.reporting(folder):
        present = set(os.listdir(folder))
    wrong = [x for x in signed if x not in present or _digest(folder / x) != signed[x]]
    return wrong, sorted(present - signed.keys())


def _digest(path: Path) -> str:
    with reading.Watch().open(path, "cannot be read") as file:
        hashed = hashlib.sha256()
        while block := file.read(2**20):
            hashed.update(block)
    return hashed.hexdigest()


def _zipped(files: dict[str, bytes], folder: Path) -> Path:
    path = folder / "report.zip"
    with replacing(path) as partial, zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path
