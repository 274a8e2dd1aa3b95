"""Recognises quantized models. Their integers are codes, so a sum or mean of them means nothing."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from secure_agg_crypto.errors import InputError
from secure_agg_crypto.structure.tensors import Array

_FILES = (
    *("quantize_config.json", "quant_config.json", "quantization_config.json"),
    *("hf_quant_config.json", "quanto_qmap.json", "quantization_map.json"),
)
_SETTINGS = ("quantization_config", "quantization", "compression_config", "quantization_bit")
_SCALES = {
    "qweight": ("scales", "qzeros", "wscales"),  # GPTQ, AWQ
    "q_weight": ("q_scale",),  # EXL2
    "W_q": ("scale",),  # HQQ
    "weight": (
        *("weight.absmax", "weight.quant_map", "SCB"),  # bitsandbytes
        *("weight_scale", "weight_scale_inv"),  # compressed-tensors, ModelOpt, BitNet
        "scales",  # MLX
    ),
    "weight_packed": ("weight_scale",),  # compressed-tensors
    "_blocks": ("_scales",),  # MXFP4
    ".blocks": (".scales",),
    "._data": ("._scale",),  # Quanto
    "._data._data": ("._scale",),
    "_qdata": ("_scale",),  # torchao
}
"""How the name of a tensor of codes ends, and how that of its scales then does."""


def check_files(folder: Path, names: Collection[str]) -> None:
    for name in _FILES:
        if name in names:
            raise _refusal(folder, f"it has {name}")


def check_config(path: Path, config: Mapping[str, Any]) -> None:
    """A model of several parts has a table for each."""
    for name, value in config.items():
        if name in _SETTINGS and value and isinstance(value, dict | int):
            raise _refusal(path.parent, f"its {path.name} has {name}")
        if name.endswith("_config") and isinstance(value, dict):
            check_config(path, value)


def check_tensors(path: Path, tensors: Mapping[str, Array]) -> None:
    """One name proves nothing, so this takes integers with their scales beside them."""
    for name, codes in tensors.items():
        if ".quant_state.bitsandbytes__" in name:  # Its codes may be stored as floats.
            raise _refusal(path, f"it has the tensor {name[:200]!r}")
        for end, partners in _SCALES.items() if codes.dtype.kind in "iu" else ():
            stem = name.removesuffix(end)
            if stem != name and any(stem + partner in tensors for partner in partners):
                raise _refusal(
                    path, f"the tensor {name[:200]!r} holds codes, with scales beside it"
                )


def _refusal(path: Path, sign: str) -> InputError:
    return InputError(
        f"{path} is quantized: {sign}. Quantized weights cannot be summed or averaged; dequantize "
        "the model, and save it as floats"
    )
