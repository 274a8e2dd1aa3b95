"""Tables that the tests of labels share."""

import pandas as pd

ROWS = pd.DataFrame({"x": [0, 0, 0, 1], "y": [1, 1, 1, 1]})
BY_XY = pd.Series(0, pd.MultiIndex.from_product([[0, 1], [0, 1]], names=["x", "y"]))
MIXED = pd.Series(
    range(1, 6),
    pd.Index(
        [pd.Timestamp("2020-01-01"), pd.Interval(0, 18), pd.Period("2020Q1"), None, "flu"],
        name="code",
    ),
)
FROM_02 = """\
format = "secure-agg-terms"
version = 1

[[tensors]]
path = []
dtype = "int64"
shape = [5]
labels = ["2020-01-01 00:00:00", "(0, 18]", "2020Q1", "None", "flu"]
"""
"""What release 0.2 saves for `MIXED`."""
