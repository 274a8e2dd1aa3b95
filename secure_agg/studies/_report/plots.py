"""A table's plot, as inline SVG.

Places are percentages and labels are HTML, so text wraps and keeps its size at any width.
"""

from collections.abc import Iterator
from decimal import Decimal
from typing import NamedTuple
from xml.etree.ElementTree import Element

from secure_agg.studies._design import Count, Quantiles, Regression, Statistic, Summary, Survival
from secure_agg.studies._findings import Cell, Table
from secure_agg.studies._report import wording
from secure_agg.studies._report.axis import Axis
from secure_agg.studies._report.markup import add

MAX_LINES = 40
MAX_CURVES = 8
"""As many as the style has colours."""

_Numbers = dict[str, Decimal]
"""A row's defined numbers, by column."""
_Group = tuple[Cell, ...]


class _Line(NamedTuple):
    label: str
    values: list[Decimal]
    span: tuple[Decimal, ...] = ()
    """The ends of a whisker, if there is one."""


def draw(parent: Element, statistic: Statistic, table: Table) -> None:
    """Adds nothing if there is no number to draw."""
    width = len(statistic.by)
    noise = ", with two standard deviations of the noise on each side"
    match statistic:
        case Count():
            caption = "Number of rows" + noise * ("count_noise" in table.columns[width:])
            lines = _spread(_rows(table, width), "count", "count_noise", 2)
            _lines(parent, caption, lines, bars=True, zero=True)
        case Summary(of=of) if "mean_noise" in table.columns[width:]:
            lines = _spread(_rows(table, width), "mean", "mean_noise", 2)
            _lines(parent, f"Mean of {of.name}{noise}", lines)
        case Summary(of=of):
            spread = ", with one standard deviation of the rows on each side"
            lines = _spread(_rows(table, width), "mean", "sd", 1)
            _lines(parent, f"Mean of {of.name}" + spread * any(x.span for x in lines), lines)
        case Quantiles(of=of, at=at):
            lines = []
            for group, rows in _grouped(table, width, "value").items():
                values = [row["value"] for row in rows]
                lines.append(_Line(wording.group(group), values, (min(values), max(values))))
            caption = f"Quantiles of {of.name}, at {', '.join(map(wording.exact, sorted(at)))}"
            _lines(parent, caption, lines)
        case Regression(of=of):
            slopes = (row for row in _rows(table, width + 1) if row[0][-1] != "intercept")
            caption = (
                f"Change in {of.name} for one unit of each term, with two standard errors on each "
                "side: about a 95% interval when there are many rows"
            )
            _lines(parent, caption, _spread(slopes, "estimate", "std_error", 2), zero=True)
        case Survival(time=time, event=event):
            caption = f"Share with no event ({event.name}) over {time.name}, with its 95% band"
            _curves(parent, caption, _grouped(table, width, "time", "survival"))


def _rows(table: Table, width: int) -> Iterator[tuple[_Group, _Numbers]]:
    """By place, since a `by` column may have any name."""
    for row in table.rows:
        cells = zip(table.columns[width:], row[width:], strict=True)
        yield row[:width], {name: Decimal(str(x)) for name, x in cells if x is not None}


def _grouped(table: Table, width: int, *needed: str) -> dict[_Group, list[_Numbers]]:
    groups: dict[_Group, list[_Numbers]] = {}
    for group, row in _rows(table, width):
        if all(name in row for name in needed):
            groups.setdefault(group, []).append(row)
    return groups


def _spread(
    rows: Iterator[tuple[_Group, _Numbers]], centre: str, spread: str, times: int
) -> list[_Line]:
    return [
        _Line(
            wording.group(group),
            [row[centre]],
            tuple(row[centre] + x * row[spread] for x in (-times, times) if spread in row),
        )
        for group, row in rows
        if centre in row
    ]


def _figure(parent: Element, caption: str, count: int, most: int) -> Element:
    figure = add(parent, "figure")
    rest = f" Only the first {most} of {count:,} are drawn." * (count > most)
    add(figure, "figcaption", f"{caption}.{rest}")
    return figure


def _lines(
    parent: Element, caption: str, lines: list[_Line], *, bars: bool = False, zero: bool = False
) -> None:
    if not lines:
        return
    grid = add(_figure(parent, caption, len(lines), MAX_LINES), "div", class_="lines")
    lines = lines[:MAX_LINES]
    axis = Axis([x for line in lines for x in (*line.values, *line.span)] + [Decimal(0)] * zero)
    for line in lines:
        add(grid, "span", line.label)
        svg = add(add(grid, "div"), "svg", role="img")
        add(svg, "title", ", ".join(wording.rounded(float(x)) for x in line.values))
        for place, _ in axis.ticks():
            _rule(svg, "grid", place, 0, place, 100)
        origin = axis.place(Decimal(0)) if zero else 0
        places = sorted({axis.place(value) for value in line.values})
        if bars:
            left, length = min(origin, places[0]), round(abs(places[0] - origin), 2)
            add(svg, "rect", class_="bar", x=f"{left}%", width=f"{length}%", y="18%", height="64%")
        if zero:
            _rule(svg, "zero", origin, 0, origin, 100)
        if line.span:
            _rule(svg, "whisker", axis.place(line.span[0]), 50, axis.place(line.span[1]), 50)
        for place in [] if bars else places:
            add(svg, "circle", cx=f"{place}%", cy="50%", r=4.5)
    add(grid, "span")
    _labels(add(add(grid, "div"), "svg"), axis, y="75%")


def _curves(parent: Element, caption: str, groups: dict[_Group, list[_Numbers]]) -> None:
    if not groups:
        return
    figure = _figure(parent, caption, len(groups), MAX_CURVES)
    curves = list(groups.items())[:MAX_CURVES]
    axis = Axis([Decimal(0), *(row["time"] for _, rows in curves for row in rows)])
    svg = add(add(figure, "div", class_="curves"), "svg", role="img")
    add(svg, "title", caption)
    for share in range(0, 101, 25):
        _rule(svg, "grid", 0, 100 - share, 100, 100 - share)
        add(svg, "text", f"{share}%", x=-8, y=f"{100 - share}%", dy=4, text_anchor="end")
    _labels(svg, axis, y="100%", dy=20)
    area = add(svg, "svg", viewBox="0 0 100 100", preserveAspectRatio="none")
    legend = add(figure, "ul", class_="legend")
    for index, (group, rows) in enumerate(curves):
        upper, lower, middle = (_steps(rows, name, axis) for name in ("high", "low", "survival"))
        add(area, "polygon", class_=f"band c{index}", points=" ".join(upper + lower[::-1]))
        add(area, "polyline", class_=f"curve c{index}", points=" ".join(middle))
        item = add(legend, "li")
        _rule(add(item, "svg"), f"curve c{index}", 0, 50, 100, 50)
        add(item, "span", wording.group(group))


def _steps(rows: list[_Numbers], column: str, axis: Axis) -> list[str]:
    """A step line's corners. Times too close to tell apart are one, which bounds their number."""
    levels = {
        round(axis.place(row["time"]), 1): _height(row.get(column, row["survival"])) for row in rows
    }
    level, corners = 0.0, ["0,0"]
    for place, next_level in levels.items():
        if next_level != level:
            corners += [f"{place},{level}", f"{place},{next_level}"]
            level = next_level
    return [*corners, f"{max(levels)},{level}"]


def _rule(svg: Element, kind: str, x1: float, y1: float, x2: float, y2: float) -> None:
    add(svg, "line", class_=kind, x1=f"{x1}%", y1=f"{y1}%", x2=f"{x2}%", y2=f"{y2}%")


def _labels(svg: Element, axis: Axis, **height: object) -> None:
    ticks = axis.ticks()
    anchors = ["start", "end"] if len(ticks) == 2 else ["middle"] * len(ticks)
    for (place, label), anchor in zip(ticks, anchors, strict=True):
        add(svg, "text", label, x=f"{place}%", text_anchor=anchor, **height)


def _height(share: Decimal) -> float:
    return round(100 - 100 * min(max(float(share), 0.0), 1.0), 2)
