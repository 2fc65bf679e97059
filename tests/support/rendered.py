"""Text that must stay text, and a check of Markdown through a real parser."""

import re

from markdown_it import MarkdownIt

HOSTILE = (
    "EVIL<script>window.hacked=1</script>",
    '<img src=x onerror="window.hacked=1">EVIL',
    "EVIL</details></table><!--",
    "<!--<script>EVIL",
    "a|EVIL\\|b|",
    "`EVIL``` `",
    "x\n```\n# EVIL\n\n@octocat #12",
    "@EVIL/team [EVIL](javascript:window.hacked=1) **EVIL**",
    "\x00\x1b[31mEVIL\r::error::x\u2028\u202e\uffff]]>&amp;",
    "=HYPERLINK(EVIL)",
    "__proto__",
)
_OUR_HTML = re.compile(r"<details><summary>[^<>]*</summary>\s*|</details>\s*")
_GIST = re.compile(r"<code>[^<>\n]*</code>(?=</summary>)")


def assert_inert(markdown):
    """Hostile text is only in code, folds are closed, and no row has grown a cell."""
    blocks = MarkdownIt("commonmark").enable("table").parse(markdown)
    tokens = [token for block in blocks for token in block.children or [block]]
    for token in tokens:
        if token.type == "html_block":
            token.content = _GIST.sub("", token.content)
        assert token.type in ("code_inline", "fence") or "EVIL" not in token.content, token
        assert token.type not in ("link_open", "image", "html_inline"), token
    html = [token.content for token in tokens if token.type == "html_block"]
    assert all(map(_OUR_HTML.fullmatch, html)), html
    assert [it.startswith("<details") for it in html] == [True, False] * (len(html) // 2)
    lines = markdown.split("\n")
    for first, last in (block.map for block in blocks if block.type == "table_open"):
        assert len({len(re.findall(r"(?<!\\)\|", row)) for row in lines[first:last]}) == 1
    assert not re.search(r"[\x00-\x08\x0b-\x1f\u2028\u202e]", markdown)
