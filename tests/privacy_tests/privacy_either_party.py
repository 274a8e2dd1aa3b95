"""Uses only the public API of release 0.2, and is run under it."""

import json
import sys

import federated_language as fl
import numpy as np

import secure_agg as sa

VALUE = np.float32([0.5, -0.25])


def options(max_corrupt):
    return {"l2_bound": 1, "privacy": sa.Privacy(1e4, 1e-5, max_corrupt=max_corrupt)}


def terms(max_corrupt):
    return sa.Terms(VALUE, mean=True, **options(max_corrupt))


def computation(max_corrupt):
    @fl.federated_computation(fl.FederatedType(fl.TensorType(np.float32, [2]), fl.CLIENTS))
    def mean(value):
        return sa.federated_secure_mean(value, **options(max_corrupt))

    return mean


def carried(name):
    return sa.ClientRound(name, lambda _: VALUE, policy=sa.Policy(min_bound=1))


def attempt(work, *arguments, **settings):
    """A JSON answer, or the words of the failure."""
    try:
        return work(*arguments, **settings)
    except sa.SecureAggError as error:
        return " ".join([str(error), *getattr(error, "__notes__", [])])


def take_part(client, kind):
    if kind == "arrays":
        return [x.included for x in client.run(lambda _: VALUE)]
    digests = [sa.computation_digest(computation(share)) for share in (0, 0.2)]
    return [x.included for x in client.run_computations(VALUE, digests)]


def serve(server, kind, max_corrupt, **settings):
    if kind == "arrays":
        return server.aggregate(terms(max_corrupt), **settings).value.tolist()
    return server.run(computation(max_corrupt), None, **settings).value.tolist()


def carry_to_and_fro(folder):
    """Writes the openings of two servers, and answers those that it finds."""
    for share in (0, 0.2):
        server = sa.ServerRound(terms(share), ["ann", "bob", "cat"])
        with open(f"{folder}/old {share}", "wb") as file:
            file.write(dict(server.requests())["ann"])
        with open(f"{folder}/new {share}", "rb") as file:
            yield attempt(lambda: bool(carried("ann").answer(file.read())))


def main(role, *where):
    if role == "carrier":
        return list(carry_to_and_fro(*where))
    kind, *where = where
    if role == "member":
        with sa.Client(*where, timeout=60) as client:
            return take_part(client, kind)
    with sa.Server(*where, timeout=60) as server:
        return [attempt(serve, server, kind, share) for share in (0, 0.2)]


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))
