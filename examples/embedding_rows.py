"""Trains an embedding table, of which each client uses a few rows. The server learns no key.

Needs the extra `jax`.
"""

import federated_language as fl
import jax.numpy as jnp
import numpy as np

import secure_agg as sa

ROWS, WIDTH, OWN = 40, 4, 3
STEP_BOUND = 1.0
TABLE = fl.TensorType(np.float32, [ROWS, WIDTH])
ROW = fl.TensorType(np.float32, [WIDTH])
KEYS = fl.TensorType(np.int32, [OWN])
OWN_ROWS = fl.TensorType(np.float32, [OWN, WIDTH])


@sa.jax_computation(TABLE, np.int32)
def row_of(table, key):
    return table[key]


@sa.jax_computation(OWN_ROWS, ROW)
def stack(rows, row):
    return jnp.concatenate([rows[1:], row[None]])


@sa.jax_computation(KEYS, OWN_ROWS, OWN_ROWS)
def train_rows(keys, rows, targets):
    """The step fills a whole table, so its shape says nothing of the keys."""
    step = jnp.clip((targets - rows) / 2, -STEP_BOUND, STEP_BOUND)
    return {
        "step": jnp.zeros((ROWS, WIDTH)).at[keys].set(step),
        "used": jnp.zeros(ROWS).at[keys].set(1),
    }


@sa.jax_computation(TABLE, TABLE, fl.TensorType(np.float32, [ROWS]))
def apply_step(table, step, used):
    return table + step / jnp.maximum(used, 1e-3)[:, None]


@sa.jax_computation()
def no_rows():
    return jnp.zeros((OWN, WIDTH))


@fl.federated_computation(
    fl.FederatedType(TABLE, fl.SERVER),
    fl.FederatedType(KEYS, fl.CLIENTS),
    fl.FederatedType(OWN_ROWS, fl.CLIENTS),
)
def train_one_round(table, keys, targets):
    slices = fl.federated_secure_select(keys, fl.federated_value(ROWS, fl.SERVER), table, row_of)
    rows = fl.sequence_reduce(slices, fl.federated_eval(no_rows, fl.CLIENTS), stack)
    local = fl.federated_map(train_rows, (keys, rows, targets))
    mean = sa.federated_secure_mean(local, float_bound=STEP_BOUND)
    return fl.federated_map(apply_step, (table, mean.step, mean.used))


def main() -> None:
    random = np.random.default_rng(0)
    truth = random.normal(size=(ROWS, WIDTH)).astype(np.float32)
    keys = [random.choice(ROWS, OWN, replace=False).astype(np.int32) for _ in range(12)]
    used, table = np.unique(keys), np.zeros_like(truth)
    with sa.context():
        for number in range(1, 9):
            table = train_one_round(table, keys, [truth[own] for own in keys])
            print(f"round {number}: largest error {np.abs(table - truth)[used].max():.3f}")
    print(f"{len(used)} of {ROWS} rows were trained")


if __name__ == "__main__":
    main()
