"""Five hospitals add up their case counts. One drops out, and the server sees only noise."""

import federated_language as fl
import numpy as np

import secure_agg as sa

WARDS = 6


@fl.federated_computation(fl.FederatedType(fl.TensorType(np.int32, [WARDS]), fl.CLIENTS))
def total_cases(cases):
    return fl.federated_secure_sum(cases, max_input=1000)


def row(label, numbers):
    print(f"{label:34}" + "".join(f"{number:6}" for number in numbers))


def main():
    hospitals = list(np.random.default_rng(0).integers(0, 100, (5, WARDS), np.int32))
    messages = []
    with sa.context(dropouts={3: "before_upload"}, observer=messages.append) as context:
        total = total_cases(hospitals)
    report = context.last_report
    plain = sum(hospitals[client] for client in report.included)
    upload = next(m for m in messages if m.phase == "upload" and m.sender == 0)

    print(f"Computation: {total_cases.type_signature}, with pairwise masking\n")
    for client, cases in enumerate(hospitals):
        row(f"client {client}" + (" (drops mid-round)" if client in report.dropped else ""), cases)
    print()
    row("the server received from client 0", upload.masked_values())
    print()
    row(f"secure sum of {len(report.included)} clients", total)
    row("plain sum of the same clients", plain)
    assert np.array_equal(total, plain)
    print(f"\nOne round: {report.seconds * 1000:.0f} ms, {report.upload_bytes} bytes from a client")


if __name__ == "__main__":
    main()
