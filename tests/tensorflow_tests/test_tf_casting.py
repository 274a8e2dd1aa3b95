import keras
import numpy as np
import pytest
import tensorflow as tf

import secure_agg as sa


@pytest.mark.parametrize("dtype", ["bfloat16", "int32"])
@pytest.mark.parametrize("make", [tf.constant, tf.Variable, keras.Variable])
def test_a_mean_comes_back_in_its_kind(make, dtype):
    values = [make(np.full(2, k, dtype), dtype=dtype) for k in (1, 2, 3)]
    made = sa.cast_like(sa.secure_mean(iter(values), float_bound=8).value, values[0])
    assert (type(made), made.dtype) == (type(values[0]), values[0].dtype)
    assert (made.numpy().tolist(), values[0].numpy().tolist()) == ([2, 2], [1, 1])


@pytest.mark.parametrize("give", [list, iter])
def test_a_keras_model_is_refused_with_what_to_pass(give):
    model = keras.Sequential([keras.Input([1]), keras.layers.Dense(1)])
    with pytest.raises(sa.InputError, match=r"get_weights\(\)"):
        sa.secure_sum(give([model] * 3), float_bound=8)


@pytest.mark.parametrize(
    "make",
    [
        lambda: tf.sparse.from_dense([0, 1]),
        lambda: tf.ragged.constant([[1], [2, 3]]),
        lambda: tf.compat.v1.SparseTensorValue(np.array([[1]]), np.array([1]), np.array([2])),
        lambda: tf.compat.v1.ragged.constant_value([[1], [2, 3]]),
    ],
)
def test_sparse_and_ragged_values_are_not_summed_by_position(make):
    with pytest.raises(sa.InputError, match=r"value\['x'\]: .* make it dense"):
        sa.secure_sum([{"x": make()}] * 3)
