"""The page that anyone may see, so it names no member."""

import datetime
import html

POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
_STYLE = """
:root { color-scheme: light dark; font: 1rem/1.5 system-ui, sans-serif }
main { max-width: 36rem; margin: 3rem auto; padding: 0 1rem }
h1 { line-height: 1.2; overflow-wrap: anywhere }
dl { display: grid; grid-template-columns: max-content 1fr; gap: .4rem 1.5rem }
dt { font-weight: 600 }
dd { margin: 0 }
progress { width: 100% }
"""


def render(
    name: str, until: datetime.datetime | None, submitted: int, members: int, *, closed: bool
) -> str:
    deadline = f"{until.astimezone(datetime.UTC):%Y-%m-%d %H:%M} UTC" if until else "None"
    advice = "<p>To take part, give this page's address to <code>secure-agg submit --to</code>.</p>"
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>{html.escape(name)} - secure-agg</title>
<style>{_STYLE}</style>
<main>
<h1>{html.escape(name)}</h1>
<dl>
<dt>Collection</dt><dd>{"Closed" if closed else "Open"}</dd>
<dt>Deadline</dt><dd>{deadline}</dd>
<dt>Submitted</dt><dd>{submitted:,} of {members:,} members</dd>
</dl>
<progress aria-label="Submitted" value="{submitted}" max="{members}"></progress>
{"" if closed else advice}
</main>
</html>
"""
