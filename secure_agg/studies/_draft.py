"""A first study file from a header alone. Ranges and categories in the rows are private."""

import json
from collections.abc import Sequence

from secure_agg.studies._design import folded
from secure_agg.studies._study_file import FORMAT, VERSION

_OPENING = f"""\
format = "{FORMAT}"
version = {VERSION}
name = "My study"    # A collection takes each name once, so put the period in it.
min_count = 5        # Smaller groups are hidden in the tables.

# Delete the columns that no statistic needs, and give each of the others a type:
#
#   type = "number"
#   range = [0, 120]           # What is possible. Do not take it from the rows.
#   decimals = 0
#   bins = [0, 18, 65, 120]    # Only to group by it.
#
#   type = "category"
#   values = ["female", "male"]
#   aliases = {{ f = "female", m = "male" }}
#   other = "other"            # Without this, an unlisted value is an error.
#
#   type = "boolean"           # yes or no, true or false, 1 or 0
#
# Any column may have names = ["..."], for other headers that sites use.
"""
_CLOSING = """
# Each statistic has a name and a kind, and may have by = ["...", "..."], to group by columns.
#
#   kind = "count"
#   kind = "summary"       with of = "..."
#   kind = "quantiles"     with of = "...", step = 1 and at = [0.25, 0.5, 0.75]
#   kind = "regression"    with of = "..." and on = ["...", "..."]
#   kind = "survival"      with time = "...", event = "..." and step = 1

[[statistics]]
name = "rows"
kind = "count"

# To hide each row with noise, even from the server, remove the marks before these lines:
# [privacy]
# epsilon = 1
# delta = 1e-6
"""


def draft(headers: Sequence[str]) -> str:
    tidy = ("".join(filter(str.isprintable, " ".join(header.split()))) for header in headers)
    keys = {folded(x): json.dumps(x, ensure_ascii=False) for x in tidy if x}.values()
    return _OPENING + "".join(f'\n[columns.{key}]\ntype = ""\n' for key in keys) + _CLOSING
