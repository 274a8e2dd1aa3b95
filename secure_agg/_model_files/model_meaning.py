"""What a model's files say about its tensors, in one spelling.

A setting counts unless it is known not to. Stored terms hold digests of what this returns, so the
spelling of a setting that counts is part of their format.
"""

import codecs
import fnmatch
import hashlib
import json
import re
from collections.abc import Iterator
from typing import Any

from secure_agg_crypto.terms.model_digests import OTHERS, is_name

Settings = dict[str, dict[str, str]]
"""By file and then by name: a value's JSON, or if that is long its hash."""
HASHED = "sha256:"
CONTENT = "its content"
UNSET = "unset"
_TABLE = "a table"
_MOST_SHOWN = 80
_MOST_SETTINGS = 1000


def _any_of(patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, patterns.split())))


_IDLE_FILES = _any_of("generation_config.json chat_template.* LICENSE* NOTICE*")
_IDLE = _any_of(
    # Where, and with what, a model was saved or loaded.
    "_* *name_or_path *_path *_dir *_file path revision version transformers_version peft_version "
    "*diffusers_version sentence_transformers_version unsloth_* auto_map auto_mapping dtype "
    "torch_dtype use_bfloat16 torchscript tf_legacy_loss attn_implementation use_cache return_dict "
    "output_attentions output_hidden_states output_past chunk_size_feed_forward pretraining_tp "
    "runtime_config megatron_core tokenizer_class processor_class image_processor_type backend "
    "is_local local_files_only from_slow use_fast transformers.js_config quantization_config "
    # How it was trained.
    "*dropout dropout_* *dropout_prob *dropout_rate *dropout_p *pdrop *layerdrop drop_path_rate "
    "initializer_* init_std gradient_checkpointing inference_mode finetuning_task *_loss_coef "
    "output_router_logits loftq_config eva_config corda_config "
    # How text is cut, padded, generated and shown.
    "padding_side pad_token pad_token_id pad_token_type_id pad_to_multiple_of "
    "truncation_side truncation_strategy model_max_length max_len max_seq_length "
    "model_input_names clean_up_tokenization_spaces chat_template "
    "use_default_system_prompt additional_special_tokens extra_special_tokens task_specific_params "
    "max_length min_length do_sample early_stopping num_beams num_beam_groups diversity_penalty "
    "temperature top_p typical_p repetition_penalty length_penalty *no_repeat_ngram_size "
    "bad_words_ids num_return_sequences output_scores forced_* *suppress_tokens"
)
_IDLE_IN_TOKENIZERS = {
    "padding",
    "truncation",
    "stride",
    "pre_tokenizer",
    "post_processor",
    "decoder",
}
"""Elsewhere, these may be parts of the model."""
_OFF_BY_DEFAULT = _any_of("adapter_config.json config_sentence_transformers.json */config.json")
"""In other files, a library may fill in any default as it saves them."""
_OFF_COUNTS = _any_of(
    "do_* tie_word_embeddings add_bos_token add_eos_token include_prompt "
    "tokenize_chinese_chars scale_attn_weights"
)
"""Settings that may be on where they are left out. For any other, false is as good as null."""
_SETS = _any_of(
    "*_modules modules_to_save target_parameters layers_to_transform layers_pattern architectures "
    "eos_token_id never_split"
)
_DATA = _any_of("id2label label2id vocab *_pattern prompts lang_to_id task_to_id")
"""Tables whose keys are no settings' names."""
_USUAL = {
    "tie_word_embeddings": True,
    "qalora_group_size": 16,
    "rope_type": "default",
    "position_embedding_type": "absolute",
    "include_prompt": True,
    "similarity_fn_name": "cosine",
    "model_type": "SentenceTransformer",
    "errors": "replace",
    "do_basic_tokenize": True,
}
"""Defaults that some versions of a library write, and others leave out."""


def counts(file: str) -> bool:
    return not _IDLE_FILES.match(file)


def of_file(file: str, content: bytes) -> Settings:
    if not file.endswith(".json"):
        return {file: _whole(_hashed(_lines(file, content)))}
    try:
        parsed = json.loads(content, parse_float=_number)
    except ValueError:  # Its loader may be more lenient, and equal bytes mean the same.
        return {file: _whole(_hashed(content))}
    if file == "modules.json":
        parsed = [module["type"].rpartition(".")[2] for module in parsed]
    if file in ("vocab.json", "added_tokens.json", "normalizer.json") or type(parsed) is not dict:
        return {file: _whole(_text(parsed))}
    if added := parsed.get("added_tokens_decoder"):
        parsed["added_tokens_decoder"] = sorted([k, _token(token)] for k, token in added.items())
    if file == "config.json":
        parsed = {"id2label": None, "rope_type": None} | parsed
    elif file.startswith("tokenizer"):
        parsed = {name: x for name, x in parsed.items() if name not in _IDLE_IN_TOKENIZERS}
    settings = dict(_flattened(_table(parsed)))
    if _OFF_BY_DEFAULT.match(file):
        settings = {name: text for name, text in settings.items() if text != UNSET}
        settings[OTHERS] = UNSET
    if len(settings) > _MOST_SETTINGS or not all(map(is_name, settings)):
        settings = _whole(_text(settings))
    return {file: settings}


def _whole(text: str) -> dict[str, str]:
    return {CONTENT: text, OTHERS: UNSET}


def _lines(file: str, content: bytes) -> bytes:
    if not file.endswith((".txt", ".py", ".tiktoken")):
        return content
    lines = content.removeprefix(codecs.BOM_UTF8).splitlines()
    if file.endswith(".py"):
        lines = [x.rstrip() for x in lines if x.strip() and not x.lstrip().startswith(b"#")]
    elif file == "merges.txt" and lines and lines[0].startswith(b"#version"):
        del lines[0]
    return b"\n".join(lines).rstrip(b"\n")


def _table(given: dict[str, Any]) -> dict[str, Any]:
    """Leaves out what is idle, and puts None for what is off, empty or as usual."""
    table = {}
    for name, raw in _respelt(given).items():
        if name == "_class_name" or not _IDLE.match(name):
            value = _value(name, raw)
            off = value is False and not _OFF_COUNTS.match(name)
            table[name] = None if off or value in ("", [], {}, _USUAL.get(name)) else value
    return table


def _value(name: str, value: Any) -> Any:
    if name.endswith("_token"):
        return _token(value)
    if name == "eos_token_id" and isinstance(value, int):
        return [value]
    if name == "init_lora_weights":  # Other ways, such as PiSSA, change the base model.
        return None if value in (True, False, "gaussian", "eva", "orthogonal") else value
    if isinstance(value, dict):
        if name in ("id2label", "label2id"):
            pairs = [(k, v) if name == "id2label" else (v, k) for k, v in value.items()]
            if all(label == f"LABEL_{number}" for number, label in pairs):
                return None
            return sorted([str(number), str(label)] for number, label in pairs)
        if name in ("size", "crop_size") and len(sides := {*value.values()} - {None}) == 1:
            return sides.pop()
        return value if _DATA.match(name) else _table(value)
    if not isinstance(value, list):
        return value
    if name == "vocab":  # Each save may change the last digits of the scores.
        return [entry[0] if isinstance(entry, list) else entry for entry in value]
    if name == "merges":
        return [pair if isinstance(pair, str) else " ".join(pair) for pair in value]
    if name == "added_tokens":
        return sorted([token["id"], token["content"]] for token in value)
    if name == "layer_types" and all(kind == "full_attention" for kind in value):
        return None
    if _SETS.match(name):
        return list(dict(sorted({_text(member): member for member in value}.items())).values())
    return [_stated(_table(x)) if isinstance(x, dict) else x for x in value]


def _stated(table: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in table.items() if value is not None}


def _respelt(given: dict[str, Any]) -> dict[str, Any]:
    """Undoes what versions of a library spell differently."""
    table = dict(given)
    if table.keys() & {"rope_theta", "rope_scaling", "rope_parameters"}:
        table.setdefault("rope_type", None)
    for name in ("rope_scaling", "rope_parameters"):
        for key, value in (table.pop(name, None) or {}).items():
            shared = key.startswith("rope_") or key == "partial_rotary_factor"
            table[key if shared else f"rope_{key}"] = value
    if table.get("problem_type") is None:  # Training fills it in.
        table.pop("problem_type", None)
    return table


def _flattened(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, value in table.items():
        if isinstance(value, dict) and not _DATA.match(name):
            yield prefix + name, _TABLE
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield prefix + name, UNSET if value is None else _text(value)


def _token(token: Any) -> Any:
    return token.get("content", token) if isinstance(token, dict) else token


def _number(text: str) -> float:
    number = float(text)
    return int(number) if number.is_integer() else number


def _text(value: Any) -> str:
    text = json.dumps(value, sort_keys=True)
    return text if len(text) <= _MOST_SHOWN else _hashed(text.encode())


def _hashed(content: bytes) -> str:
    return HASHED + hashlib.sha256(content).hexdigest()
