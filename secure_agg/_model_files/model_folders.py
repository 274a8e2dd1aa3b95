"""A model's folder: safetensors shards with their index or a single file, and config files."""

import fnmatch
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from secure_agg._model_files import model_meaning, quantization, reading, safetensors_files
from secure_agg._model_files.safetensors_files import SUFFIX, Shard
from secure_agg_crypto.errors import InputError
from secure_agg_crypto.structure.tensors import Array

_INDEX_END = f"{SUFFIX}.index.json"
_SINGLE_FILES = [
    f"{stem}{SUFFIX}" for stem in ("model", "adapter_model", "diffusion_pytorch_model")
]
# Files are kept by name, since any other may hold one client's own weights, data or losses.
_CONFIG_FILES = (
    *("config.json", "generation_config.json", "adapter_config.json"),
    *("*processor_config.json", "chat_template.jinja", "chat_template.json"),
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"),
    *("vocab.json", "vocab.txt", "merges.txt", "normalizer.json", "*.tiktoken", "*.spm"),
    *("tokenizer.model", "spiece.model", "spm.model", "sentencepiece*.model"),
    *("configuration_*.py", "modeling_*.py", "tokenization_*.py", "*processing_*.py"),
    *("LICENSE", "LICENSE.*", "NOTICE", "NOTICE.*"),
    *("sentence_*_config.json", "config_sentence_transformers.json"),
)
_MODULES = "modules.json"
"""Lists the steps of a sentence-transformers model, each with a subfolder."""
_NO_SETTINGS = "is not a model's settings: it is damaged, or nested too deeply"


@dataclass(frozen=True)
class Folder:
    shards: list[Shard]
    index_name: str | None
    index: dict[str, Any]
    configs: dict[str, bytes]
    others: list[str]
    """What an output does not keep."""
    described_by: list[str]
    """The files that say what the tensors mean."""


def read(path: Path, watch: reading.Watch, *, configs: bool) -> Folder:
    """Reads everything but the tensors' values."""
    with reading.reporting(path):
        names = sorted(name for name in os.listdir(path) if name.isprintable())
    indexes = [name for name in names if name.endswith(_INDEX_END) and not name.startswith(".")]
    index, listed = _read_index(path / indexes[0], watch) if indexes else ({}, {})
    singles = [name for name in names if name in _SINGLE_FILES and name not in listed]
    if not (models := indexes + singles):
        raise InputError(
            f"{path} is no model folder: it has neither model{SUFFIX} nor model{_INDEX_END}"
        )
    if len(models) > 1:
        raise InputError(f"{path} holds both {models[0]} and {models[1]}; remove the stale one")
    if not models[0].startswith("adapter_"):  # An adapter holds floats, whatever its base does.
        _refuse_quantized(path, names, watch)
    shards = [safetensors_files.read_header(path / name, watch) for name in singles or listed]
    for shard in shards if indexes else ():
        if odd := shard.tensors.keys() ^ listed[shard.path.name]:
            raise InputError(
                f"{shard.path} and its index disagree about the tensor {min(odd)!r}; save the "
                "model again"
            )
    own = list(filter(_is_config, names))
    modules, weightless = _module_files(path, names, watch)
    wanted = own + modules * weightless if configs else []
    kept = {name: _read_text(path / name, watch) for name in wanted}
    others = sorted(set(names) - {*models, *listed, *(name.partition("/")[0] for name in kept)})
    described_by = [name for name in own + modules if model_meaning.counts(name)]
    return Folder(shards, indexes[0] if indexes else None, index, kept, others, described_by)


def settings(path: Path, folder: Folder, watch: reading.Watch) -> model_meaning.Settings:
    found: model_meaning.Settings = {}
    for file in folder.described_by:
        with watch.open(path / file, _NO_SETTINGS):
            found |= model_meaning.of_file(file, _read_text(path / file, watch))
    return found


def write(path: Path, template: Folder, arrays: Mapping[str, Array]) -> None:
    """Fills an empty folder. The tensors are cast to the template's dtypes."""
    for shard in template.shards:
        own = {name: arrays[name] for name in shard.tensors}
        safetensors_files.write(path / shard.path.name, own, shard.metadata, shard.tensors)
    if template.index_name is not None:
        size = sum(like.nbytes for shard in template.shards for like in shard.tensors.values())
        metadata = {**template.index.get("metadata", {}), "total_size": size}
        text = json.dumps({**template.index, "metadata": metadata}, indent=2)
        (path / template.index_name).write_text(f"{text}\n")
    for name, content in template.configs.items():
        (path / name).parent.mkdir(exist_ok=True)
        (path / name).write_bytes(content)


def _refuse_quantized(path: Path, names: list[str], watch: reading.Watch) -> None:
    quantization.check_files(path, names)
    if (config := path / "config.json").name in names:
        with watch.open(config, _NO_SETTINGS):
            quantization.check_config(config, json.loads(_read_text(config, watch)))


def _module_files(path: Path, names: list[str], watch: reading.Watch) -> tuple[list[str], bool]:
    """The modules' settings, and whether they are whole: a subfolder's weights are not summed."""
    if _MODULES not in names:
        return [], True
    with watch.open(path / _MODULES, _NO_SETTINGS):
        places = {module["path"] for module in json.loads(_read_text(path / _MODULES, watch))}
    folders = [name for name in names if name in places]
    with reading.reporting(path):
        inside = [f"{name}/{file}" for name in folders for file in os.listdir(path / name)]
    files = [name for name in inside if name.endswith("/config.json")]
    return [_MODULES, *files], not any(name.endswith((SUFFIX, ".bin")) for name in inside)


def _read_index(path: Path, watch: reading.Watch) -> tuple[dict[str, Any], dict[str, set[str]]]:
    """The index, and the names that it puts in each shard."""
    listed: dict[str, set[str]] = {}
    with watch.open(path, "is not a model's index: it is damaged"):
        index = reading.parse_json(path, _read_text(path, watch))
        if not (index["weight_map"] and isinstance(index.get("metadata", {}), dict)):
            raise ValueError("it lists no tensors, or its metadata is no table")
        for tensor, file in index["weight_map"].items():
            if not (file.endswith(SUFFIX) and file.isprintable()) or set(file) & set("/\\:"):
                raise InputError(f"{path} lists {file!r}, which is no {SUFFIX} file beside it")
            listed.setdefault(file, set()).add(tensor)
    return index, dict(sorted(listed.items()))


def _is_config(name: str) -> bool:
    return not name.startswith(".") and any(fnmatch.fnmatchcase(name, x) for x in _CONFIG_FILES)


def _read_text(path: Path, watch: reading.Watch) -> bytes:
    with watch.open(path) as file:
        if os.fstat(file.fileno()).st_size > reading.MAX_TEXT_BYTES:
            raise InputError(f"{path} is over the limit of {reading.MAX_TEXT_BYTES:,} bytes")
        return file.read()
