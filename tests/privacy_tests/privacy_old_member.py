"""Uses only the public API of release a7cbe47. With arguments it is a member, for one round."""

import sys

import federated_language as fl
import numpy as np

import secure_agg as sa

REALS = fl.FederatedType(np.float32, fl.CLIENTS)


def digests():
    means = [
        lambda x, w: sa.federated_secure_mean(x, float_bound=4),
        lambda x, w: sa.federated_secure_mean(x, w, 4, 10, clip=True, precision_bits=12),
    ]
    return [sa.computation_digest(fl.federated_computation(x, REALS, REALS)) for x in means]


if __name__ == "__main__":
    if sys.argv[1:]:
        with sa.Client(*sys.argv[1:], timeout=60) as client:
            print(*[outcome.round for outcome in client.run(lambda model: model)])
    else:
        print(*digests())
