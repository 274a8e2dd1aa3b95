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
"""Of a table's hidden groups, of its notes and of its faults."""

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
        rule = (
            f"Groups of fewer than {design.min_count:,} rows (min_count): {hidden:,} in all tables."
        )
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
        f"delta {privacy.delta:g}{rounds}. A noise column gives the standard deviation of the "
        "noise in the column that it names; about 19 values in 20 are within twice that. What is "
        "worked out from noisy sums is noisy too, even where it has no such column. Values out of "
        "range were clamped."
    )


def _section(section: Element, statistic: Statistic, table: Table) -> None:
    add(section, "h2", table.name)
    add(section, "p", _described(statistic), class_="aside")
    _listed(section, table.faults, "fault")
    plots.draw(section, statistic, table)
    _table(add(add(section, "div", class_="scroll"), "table"), len(statistic.by), table)
    file = spreadsheet.name(table)
    if len(table.rows) > MAX_ROWS:
        cut = f"Only the first {MAX_ROWS} of {len(table.rows):,} rows are shown. {file} has all."
        add(section, "p", cut, class_="note")
    if table.hidden:
        groups = "; ".join(map(wording.group, table.hidden[:MAX_LISTED]))
        more = len(table.hidden) - MAX_LISTED
        rest = f"; and {more:,} more" * (more > 0)
        add(section, "p", f"Hidden as too small: {groups}{rest}.", class_="note")
    _listed(section, table.notes, "note")
    add(section, "p", f"Data: {file}", class_="aside")


def _listed(section: Element, sentences: tuple[str, ...], kind: str) -> None:
    """They are in no other file, so those past the limit are folded away, and not dropped."""
    for index, sentence in enumerate(sentences):
        if index == MAX_LISTED:
            section = add(section, "details")
            add(section, "summary", f"{len(sentences) - index:,} more")
        add(section, "p", sentence, class_=kind)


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
    """`width` is the number of `by` columns."""
    own = table.columns[width:]
    heading = add(add(element, "thead"), "tr")
    for name in table.columns[:width]:
        add(heading, "th", name, scope="col", class_="text")
    for name in own:
        add(heading, "th", name.replace("_", " "), scope="col", class_="text" * (name == "term"))
    body, hidden = add(element, "tbody"), set(table.hidden)
    for row in table.rows[:MAX_ROWS]:
        line = add(body, "tr")
        for cell in row[:width]:
            add(line, "td", str(cell), class_="text")
        if row[:width] in hidden:
            add(line, "td", "hidden", colspan=len(own), class_="hidden")
            continue
        for name, cell in zip(own, row[width:], strict=True):
            if cell is None or isinstance(cell, str):
                add(line, "td", cell or _UNDEFINED, class_="text" * (name == "term"))
            else:
                add(line, "td", _FORMATS.get(name, wording.rounded)(cell))
