"""The report's page. It has no script, and its policy lets it load nothing."""

import base64
import hashlib
from collections.abc import Callable
from importlib import resources
from xml.etree.ElementTree import Element, tostring

from secure_agg.studies._design import (
    Design,
    Quantiles,
    Regression,
    Statistic,
    Summary,
    Survival,
)
from secure_agg.studies._findings import Findings, Table
from secure_agg.studies._report import plots, spreadsheet, wording
from secure_agg.studies._report.markup import add

MAX_ROWS = 200
MAX_LISTED = 20
"""Of a table's hidden groups."""

_UNDEFINED = "\N{EN DASH}"
_FORMATS: dict[str, Callable[[float], str]] = {
    "p_value": wording.p_value,
    **dict.fromkeys(["total", "quantile", "time"], wording.exact),
}


def write(design: Design, fingerprint: str, findings: Findings) -> bytes:
    html = Element("html", lang="en")
    _head(add(html, "head"), design.name)
    body = add(html, "body")
    add(body, "h1", design.name)
    add(body, "p", f"A joint report, from one secure sum. Terms {fingerprint}", class_="aside")
    _overview(add(body, "dl"), design, findings)
    for statistic, table in zip(design.statistics, findings.tables, strict=True):
        _section(add(body, "section"), statistic, table)
    add(
        body,
        "footer",
        f"A dash ({_UNDEFINED}) is a value that is not defined. Numbers are rounded here; the CSV "
        "files have every digit, and leave hidden and undefined cells empty.",
        class_="aside",
    )
    return f"<!DOCTYPE html>\n{tostring(html, encoding='unicode', method='html')}\n".encode()


def _head(head: Element, title: str) -> None:
    style = resources.files(__package__).joinpath("style.css").read_text(encoding="utf-8")
    digest = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'sha256-{digest}'; base-uri 'none'; form-action 'none'"
    add(head, "meta", charset="utf-8")
    add(head, "meta", http_equiv="Content-Security-Policy", content=policy)
    add(head, "meta", name="viewport", content="width=device-width, initial-scale=1")
    add(head, "title", title)
    add(head, "style").text = style


def _overview(facts: Element, design: Design, findings: Findings) -> None:
    for heading, names in ("Contributed", findings.contributors), ("Absent", findings.absent):
        add(facts, "dt", heading)
        entry = add(facts, "dd", f"{wording.counted(len(names), 'site')}:" if names else "None.")
        for name in names:
            add(entry, "bdi", name, class_="site")
    for heading, text in [
        ("Hidden", _hiding(design, findings)),
        ("Noise", _noise(design)),
        ("Missing", "A blank is never a zero: its row is left out of the statistics that need it."),
    ]:
        add(facts, "dt", heading)
        add(facts, "dd", text)
    if faulty := [table.name for table in findings.tables if table.faults]:
        add(facts, "dt", "Incomplete")
        add(facts, "dd", f"Not all could be worked out in: {', '.join(faulty)}.")


def _hiding(design: Design, findings: Findings) -> str:
    hidden = sum(len(table.hidden) for table in findings.tables)
    if design.min_count <= 1 and not hidden:
        rule = f"Nothing: min_count is {design.min_count}, so even a group of one row is shown."
    else:
        groups = wording.counted(hidden, "group")
        rule = f"{groups} with fewer than {design.min_count:,} rows (min_count)."
    if design.privacy is not None:
        return (
            f"{rule} The server still sees every noisy sum, and hiding goes by the noisy counts: "
            "it is the noise that protects people."
        )
    return (
        f"{rule} The server still sees every sum, and hidden cells can often be worked out from "
        "other tables. A quantile or a step of a survival curve can show one person's value. Only "
        "[privacy] in the study protects against these."
    )


def _noise(design: Design) -> str:
    if (privacy := design.privacy) is None:
        return "None. The sums are exact, and are not differentially private."
    rounds = f" over {privacy.rounds:,} rounds" * (privacy.rounds > 1)
    return (
        f"The sums are differentially private for each row, with epsilon {privacy.epsilon:g} and "
        f"delta {privacy.delta:g}{rounds}. The ± under a value is the standard deviation of its "
        "noise; about 19 noisy sums in 20 are within twice that of the truth. What is worked out "
        "from noisy sums is noisy too, even where it has no ±. Any number out of range was clamped."
    )


def _section(section: Element, statistic: Statistic, table: Table) -> None:
    add(section, "h2", table.name)
    add(section, "p", _described(statistic), class_="aside")
    for fault in table.faults:
        add(section, "p", fault, class_="fault")
    plots.draw(section, statistic, table)
    if table.hidden:
        groups = "; ".join(map(wording.group, table.hidden[:MAX_LISTED]))
        more = len(table.hidden) - MAX_LISTED
        rest = f"; and {more:,} more" * (more > 0)
        add(section, "p", f"Hidden as too small: {groups}{rest}.", class_="note")
    for note in table.notes:
        add(section, "p", note, class_="note")
    _table(add(add(section, "div", class_="scroll"), "table"), len(statistic.by), table)
    file = spreadsheet.name(table)
    if len(table.rows) > MAX_ROWS:
        cut = f"Only the first {MAX_ROWS} of {len(table.rows):,} rows are shown. {file} has all."
        add(section, "p", cut, class_="note")
    add(section, "p", f"Data: {file}", class_="aside")


def _described(statistic: Statistic) -> str:
    match statistic:
        case Summary(of=of):
            what = f"Summary of {of.name}"
        case Quantiles(of=of, step=step):
            what = f"Quantiles of {of.name}, rounded down to steps of {of.shown(step)}"
        case Regression(of=of, on=on):
            what = f"Least squares of {of.name} on {', '.join(column.name for column in on)}"
        case Survival(time=time, event=event, step=step):
            what = (
                f"Kaplan-Meier estimate of {time.name} until {event.name}, rounded down to steps "
                f"of {time.shown(step)}"
            )
        case _:
            what = "Count of rows"
    by = " and ".join(column.name for column in statistic.by)
    return f"{what}, by {by}." if by else f"{what}."


def _table(element: Element, width: int, table: Table) -> None:
    """`width` counts the `by` columns. Noise goes under its value, to fit a printed page."""
    own = [name for name in table.columns[width:] if not name.endswith("_noise")]
    heading = add(add(element, "thead"), "tr")
    for name in table.columns[:width]:
        _text_cell(heading, "th", name)
    for name in own:
        add(heading, "th", name.replace("_", " "), class_="text" * (name == "term"))
    body, hidden = add(element, "tbody"), set(table.hidden)
    for row in table.rows[:MAX_ROWS]:
        line = add(body, "tr")
        for cell in row[:width]:
            _text_cell(line, "td", str(cell))
        if row[:width] in hidden:
            add(line, "td", "hidden", colspan=len(own), class_="hidden")
            continue
        cells = dict(zip(table.columns[width:], row[width:], strict=True))
        for name in own:
            cell, noise = cells[name], cells.get(f"{name}_noise")
            if cell is None:
                add(line, "td", _UNDEFINED, class_="text" * (name == "term"))
            elif isinstance(cell, str):
                _text_cell(line, "td", cell)
            else:
                number = add(line, "td", _FORMATS.get(name, wording.rounded)(cell))
                if noise is not None:
                    add(number, "small", f"± {wording.rounded(float(noise))}")


def _text_cell(line: Element, tag: str, text: str) -> None:
    """The inner box takes a limit on its width, which a cell does not."""
    add(add(line, tag, class_="text"), "div", text)
