"""Build the study report of ``book/worked-example.md``, and store the tables that the page shows.

Run ``python -m benchmarks.worked_example``, with PHENOKIN_DATA set.
"""

import sys

import pandas as pd
from bs4 import BeautifulSoup

from benchmarks.harness import ROOT, store_results
from phenokin.runs import public_data
from phenokin.runs.site.build import build_book

STUDY_PATH = ROOT / "book" / "studies" / "meps-diabetes.yml"


def read_table(page: BeautifulSoup, anchor: str) -> pd.DataFrame:
    """Return the displayed text of the report's table ``anchor``, indexed by its first column."""
    header, *rows = (
        [" ".join(cell.text.split()) for cell in row.select("th, td")]
        for row in page.select(f"#{anchor} tr")
    )
    return pd.DataFrame(rows, columns=header).set_index(header[0])


def main() -> None:
    directories = public_data.find_public_directories() or sys.exit(public_data.MISSING_MESSAGE)
    parameters = {"data": str(directories["meps-2018"]), "study": str(STUDY_PATH)}
    front_page = build_book(parameters, ROOT / "_build" / "worked_example", report_only=True)
    markup = (front_page.parent / "notebooks" / "00_study.html").read_text()
    page = BeautifulSoup(markup, "html.parser")
    phenotypes = read_table(page, "outcome-1").join(
        [read_table(page, "members"), read_table(page, "stability-table")]
    )
    tables = {
        "baseline": read_table(page, "baseline"),
        "phenotypes": phenotypes,
        "prediction": read_table(page, "prediction-auc"),
    }
    for name, table in tables.items():
        rows = table.reset_index().rename(columns=lambda title: title.replace(" ", "_"))
        store_results(f"worked_example_{name}", rows.to_dict("records"))


if __name__ == "__main__":
    main()
