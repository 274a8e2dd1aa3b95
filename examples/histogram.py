"""Four sites count their patients by age, and the server learns only the totals.

The records are made up. Needs the extra `tensorflow`.
"""

import federated_language as fl
import numpy as np
import tensorflow as tf

import secure_agg as sa

DECADES = 10
MAX_PER_SITE = 10_000  # Public: the most that one site may add to one bin.
RECORD = fl.to_type({"age": np.int32, "admitted": np.bool_})


@sa.tf_computation(fl.SequenceType(RECORD))
def count_by_decade(records):
    counts = tf.zeros([DECADES], tf.int32)
    for record in records.filter(lambda record: record["admitted"]):
        counts += tf.one_hot(tf.minimum(record["age"] // 10, DECADES - 1), DECADES, dtype=tf.int32)
    return counts


@fl.federated_computation(fl.FederatedType(fl.SequenceType(RECORD), fl.CLIENTS))
def histogram(records):
    return fl.federated_secure_sum(fl.federated_map(count_by_decade, records), MAX_PER_SITE)


def make_sites():
    rng = np.random.default_rng(0)
    return [
        [
            {"age": int(abs(age)), "admitted": rng.random() < 0.6}
            for age in rng.normal(typical_age, 18, size)
        ]
        for typical_age, size in [(35, 120), (50, 300), (60, 80), (75, 200)]
    ]


def main():
    with sa.context(allow_plain_aggregation=False):
        counts = histogram(make_sites())
    for decade, count in enumerate(counts):
        ages = f"{10 * decade}+" if decade == DECADES - 1 else f"{10 * decade}-{10 * decade + 9}"
        print(f"{ages:>5} {count:4} {'#' * (count // 2)}")


if __name__ == "__main__":
    main()
