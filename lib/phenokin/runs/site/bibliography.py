"""A Sphinx extension that labels the bibliography by author and year, as citations are."""

from collections.abc import Iterable, Iterator

from pybtex.database import Entry
from pybtex.plugin import register_plugin
from pybtex.richtext import Text
from pybtex.style.formatting.plain import Style
from pybtex.style.labels import BaseLabelStyle
from sphinx.application import Sphinx


def format_authors(entry: Entry) -> str:
    """Return "Ho", "Chi and Kolda" or "Ho et al."."""
    names = [
        str(Text.from_latex(" ".join(person.prelast_names + person.last_names)))
        for person in entry.persons.get("author") or entry.persons["editor"]
    ]
    return f"{names[0]} et al." if len(names) > 2 else " and ".join(names)


class AuthorYearLabels(BaseLabelStyle):
    """Labels such as "Ho et al., 2014"."""

    def format_labels(self, sorted_entries: Iterable[Entry]) -> Iterator[str]:
        return (f"{format_authors(entry)}, {entry.fields['year']}" for entry in sorted_entries)


class AuthorYearStyle(Style):
    """BibTeX's plain style, with `AuthorYearLabels`."""

    default_label_style = AuthorYearLabels


def setup(app: Sphinx) -> dict[str, bool]:
    """Register `AuthorYearStyle` under the name that `_config.yml` selects."""
    register_plugin("pybtex.style.formatting", "author_year", AuthorYearStyle)
    return {"parallel_read_safe": True}
