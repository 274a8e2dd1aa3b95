"""Relates tensor types and canonical arrays to TensorFlow's."""

from typing import Any

import federated_language as fl
import numpy as np
from numpy.typing import NDArray

from federating_strategies.backends.tensorflow.lazy import tf
from secure_agg_crypto.errors import InputError


def array_dtype(tensor_type: fl.TensorType) -> np.dtype[Any]:
    """The dtype of the canonical array."""
    dtype: np.dtype[Any] = tensor_type.dtype
    return np.dtype(object) if dtype.kind in "SU" else dtype


def spec(tensor_type: fl.TensorType) -> Any:
    """The `tf.TensorSpec` of a type."""
    return tf.TensorSpec(tensor_type.shape, tf.as_dtype(array_dtype(tensor_type)))


def result(fetched: Any, tensor_type: fl.TensorType) -> NDArray[Any]:
    """Makes a fetched value canonical, and holds it to the shape that its graph declared."""
    array = np.asarray(fetched, array_dtype(tensor_type))
    shape = tensor_type.shape
    if array.shape != shape and not fl.array_shape_is_compatible_with(shape, array.shape):
        raise InputError(f"a TensorFlow graph gave a result whose shape is not {tensor_type}")
    return array
