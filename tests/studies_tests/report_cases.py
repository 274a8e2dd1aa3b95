"""A design with every kind of statistic, and made-up findings of it."""

from types import SimpleNamespace

import secure_agg as sa
from secure_agg.studies import _design as d
from secure_agg.studies import _report
from secure_agg.studies._findings import Findings, Table

SEX = d.Category("sex", (), ("female", "male", "divers é"))
COST = d.Number("cost", (), 0, 5_000_000, 2)
DAYS = d.Number("days", (), 0, 365)
DESIGN = d.Design(
    "Admissions",
    5,
    (SEX, COST, DAYS, DIED := d.Boolean("died", ())),
    (
        d.Count("patients", (SEX,)),
        d.Summary("costs", (SEX,), COST),
        d.Quantiles("stay", (), DAYS, 1, (0.25, 0.5, 0.75)),
        d.Regression("model", (SEX,), COST, (DAYS,)),
        d.Survival("alive", (), DAYS, DIED, 10),
    ),
    None,
)
FINDINGS = Findings(
    (
        Table(
            "patients",
            ("sex", "count"),
            (("female", 40), ("male", 10), ("divers é", None), ("(blank)", 25)),
            hidden=(("divers é",),),
        ),
        Table(
            "costs",
            ("sex", "count", "missing", "total", "mean", "sd"),
            (
                ("female", 30, 10, 1234567.89, 41152.263, 0.1 + 0.2),
                ("male", 0, 10, 0.0, None, None),
            ),
            notes=("20 rows have no cost.",),
        ),
        Table("stay", ("quantile", "value"), ((0.25, 10.0), (0.5, 20.0), (0.75, 60.0))),
        Table(
            "model",
            ("sex", "term", "estimate", "std_error", "p_value"),
            (
                ("female", "intercept", 900.0, 30.0, 1e-300),
                ("female", "days", -2.0, 0.5, 0.0003),
                ("male", "intercept", None, None, None),
                ("male", "days", None, None, None),
            ),
            faults=("For male, days does not vary.",),
        ),
        Table(
            "alive",
            ("time", "at_risk", "events", "survival", "low", "high"),
            (
                (10, 40, 10, 0.75, 0.6, 0.85),
                (30, 20, 10, 0.375, 0.2, 0.5),
                (50, 6, 6, 0.0, None, None),
            ),
        ),
    ),
    ("north", "süd"),
    ("west",),
)
TERMS = sa.Terms(0, max_input=1, name="Admissions")


def files(design=DESIGN, findings=FINDINGS):
    return _report.files(SimpleNamespace(_design=design, terms=TERMS), findings)


def counts(rows, *, column="group", privacy=None, hidden=(), name="n"):
    """The design and findings of one count, by a category with the rows' labels."""
    by = d.Category(column, (), tuple(row[0] for row in rows))
    columns = (column, "count", *["count_noise"] * (privacy is not None))
    return (
        d.Design("Counts", 5, (by,), (d.Count(name, (by,)),), privacy),
        Findings((Table(name, columns, tuple(rows), hidden),), ("a", "b", "c"), ()),
    )
