import jax
import jax.numpy as jnp

import secure_agg as sa


def test_a_mean_comes_back_as_jax_arrays():
    values = [{"w": jnp.full(2, k, jnp.bfloat16), "n": jnp.int32(k * k)} for k in (1, 2, 3)]
    made = sa.cast_like(sa.secure_mean(values, float_bound=8).value, values[0])
    for key, template in values[0].items():
        assert isinstance(made[key], jax.Array)
        assert (made[key].dtype, made[key].sharding) == (template.dtype, template.sharding)
    assert (made["w"].tolist(), made["n"].tolist()) == ([2, 2], 5)
