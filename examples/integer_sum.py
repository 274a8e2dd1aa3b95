"""Five clients add up their integers, under each protocol."""

import federated_language as fl
import numpy as np

import secure_agg as sa

CLIENT_VALUES = [3, 14, 15, 92, 65]
MAX_INPUT = 100  # Public. A larger value is an error at the client that holds it.


@fl.federated_computation(fl.FederatedType(np.int32, fl.CLIENTS))
def total(value):
    return fl.federated_secure_sum(value, MAX_INPUT)


def main():
    for protocol in ("pairwise", "two-server", "paillier"):
        with sa.context(protocol=protocol) as ctx:
            result = total(CLIENT_VALUES)
        print(f"{protocol}: {result} ({ctx.last_report.upload_bytes:,} bytes from a client)")


if __name__ == "__main__":
    main()
