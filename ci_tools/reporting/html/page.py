"""Puts the page together. Text from the results reaches it only as JSON."""

import base64
import hashlib
from pathlib import Path
from string import Template

import msgspec

from ci_tools.foundations.model.results import Results
from ci_tools.reporting.html.data import page_data
from ci_tools.reporting.wording import headline

_ASSETS = Path(__file__).with_name("assets")
_SCRIPTS = ("dom.js", "format.js", "charts.js", "detail.js", "cases.js", "views.js", "main.js")


def render_html(results: Results) -> bytes:
    script = "".join(map(_asset, _SCRIPTS))
    style = _asset("style.css")
    page = Template(_asset("page.html")).substitute(
        headline=headline(results),
        policy=f"default-src 'none'; script-src {_digest(script)}; style-src {_digest(style)}",
        style=style,
        script=script,
    )
    before, _, after = page.encode().partition(b"<!--data-->")
    # With no `<` left in it, nothing in the data can end its element.
    data = msgspec.json.encode(page_data(results)).replace(b"<", b"\\u003c")
    return b"".join((before, data, after))


def _asset(name: str) -> str:
    return (_ASSETS / name).read_text(encoding="utf-8")


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
