"""Follow the claims page's links in a rendered site, and compare what both ends show."""

from functools import cache

from bs4 import BeautifulSoup

from phenokin.report.verdicts import CLAIMS


def get_text(tag):
    return " ".join(tag.get_text().split())


def read_verdict_links(page):
    """Yield each link's URL, its claim's title, its method, and the cells that it promises."""
    titles = {claim.headline: claim.title for claim in CLAIMS.values()}
    for link in page.select("table.verdicts a"):
        row, cell, expected = link.find_parent("tr"), link.parent, {"verdict": get_text(link)}
        if figure := cell.select_one(".verdict-figure"):
            title = row.find_previous_sibling("tr").th.contents[0]
            null_mean = get_text(cell.select_one(".verdict-null")).removeprefix("null: ")
            expected |= {"result": get_text(figure), "null": null_mean}
        else:
            title = titles[get_text(row.th).removesuffix("*")]
        is_default = "defaults" in get_text(link.find_previous(["h1", "h2", "h3"]))
        yield link["href"], title, "our default" if is_default else "the paper's", expected


def find_link_mismatches(site):
    """Return the number of verdict links, and those whose table shows something else."""

    @cache
    def read_page(path):
        return BeautifulSoup((site / "book" / path).read_text(), "html.parser")

    links, mismatches = list(read_verdict_links(read_page("claims.html"))), []
    for url, title, method, expected in links:
        path, _, anchor = url.partition("#")
        header, *rows = (
            [get_text(cell) for cell in row.select("th, td")]
            for row in read_page(path).select(f"#{anchor} table tr") or [BeautifulSoup()]
        )
        shown = [
            row | {"null": row["null"].partition(" (")[0]}
            for row in (dict(zip(header, cells, strict=True)) for cells in rows)
            if row["claim"] == title and row.get("method", "the paper's") == method
        ]
        if len(shown) != 1 or not expected.items() <= shown[0].items():
            mismatches.append((url, title, expected, shown))
    return len(links), mismatches
