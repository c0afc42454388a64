"""A search index of sections. Sphinx indexes whole pages, and needs a server for excerpts."""

import json
from pathlib import Path

from bs4 import BeautifulSoup, SoupStrainer

_UNINDEXED_SELECTOR = (
    "script, style, .cell_input, .hide > summary, .math, .headerlink, .toctree-wrapper, "
    ".autosummary, .result-download"
)
_BLOCK_TAGS = ["p", "li", "dt", "dd", "td", "th", "div", "summary", "br"]


def write_search_index(site_directory: Path) -> None:
    """Replace Sphinx's ``searchindex.js`` with the one that ``_static/searchtools.js`` reads."""
    paths = [*site_directory.glob("book/**/*.html"), *site_directory.glob("notebooks/*.html")]
    sections = [
        section
        for path in sorted(paths)
        for section in extract_sections(
            path.read_text(encoding="utf-8"), path.relative_to(site_directory).as_posix()
        )
    ]
    index = json.dumps(sections, separators=(",", ":"))
    (site_directory / "searchindex.js").write_text(f"Search.setIndex({index})", encoding="utf-8")


def extract_sections(markup: str, page_path: str) -> list[dict[str, str]]:
    """Return a page's sections, API entries and glossary terms, each with its own text only."""
    article = BeautifulSoup(markup, "html.parser", parse_only=SoupStrainer("article"))
    for tag in article.select(_UNINDEXED_SELECTOR):
        tag.extract()
    for tag in article.find_all(_BLOCK_TAGS):
        tag.append(" ")
    headings = article.select("section[id] > :is(h1, h2, h3, h4, h5, h6), dl > dt[id]")
    sections = []
    # Nested sections come later, and are removed before their parent's text is read.
    for heading in reversed(headings):
        if heading.name == "dt":
            anchor, parts = heading["id"], [heading, *heading.find_next_siblings("dd", limit=1)]
        else:
            parts = list(heading.find_parents("section", limit=1))
            anchor = parts[0]["id"]
        # An API entry's signature is searchable text, and its id is its full name.
        is_signature = "sig" in heading.get_attribute_list("class")
        title = str(anchor) if is_signature else heading.get_text().strip()
        texts = [part.extract().get_text() for part in parts]
        text = " ".join(" ".join(texts).split()).removeprefix(title).strip()
        sections.append({"path": page_path, "anchor": str(anchor), "heading": title, "text": text})
    return [section | {"page": sections[-1]["heading"]} for section in reversed(sections)]
