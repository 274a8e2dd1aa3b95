"""What a federated computation, and many small tensors, add to a round."""

import federated_language as fl
import numpy as np

import secure_agg as sa
from benchmarks.measure import inputs, medians

SETTINGS = {
    "protocol": sa.Pairwise(neighbours=32, threshold=21),
    "dropouts": dict.fromkeys(range(10), "before_upload"),
}


def through_a_computation(values, member):
    computation = fl.federated_computation(
        lambda x: sa.federated_secure_mean(x, float_bound=8), fl.FederatedType(member, fl.CLIENTS)
    )

    def call():
        with sa.context(**SETTINGS):
            computation(values)

    return call


def run():
    rows = list(inputs(100, 100_000))
    models = [{f"t{i}": part for i, part in enumerate(np.split(row, 500))} for row in rows]
    work = {
        "array": lambda: sa.secure_mean(rows, float_bound=8, **SETTINGS),
        "computation": through_a_computation(rows, fl.TensorType(np.float32, [100_000])),
        "tensors": lambda: sa.secure_mean(models, float_bound=8, **SETTINGS),
        "both": through_a_computation(
            models, {name: fl.TensorType(np.float32, [200]) for name in models[0]}
        ),
    }
    return dict(zip(work, medians(list(work.values()), 11), strict=True))
