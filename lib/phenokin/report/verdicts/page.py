"""The HTML tables of the page "What reproduced"."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from html import escape

from phenokin.report.verdicts import CLAIMS_BY_PAPER
from phenokin.report.verdicts.rules import Claim, Verdict

# Each verdict, with the URL of the chapter's table that shows it.
type LinkedVerdicts = Mapping[Verdict, str]

_PAPER_TITLES = {"limestone": "Limestone", "similarity": "Patient similarity"}
_NOT_RUN_HTML = "<p>No chapter that judges these claims could run in this build.</p>"


def format_overview(verdicts: LinkedVerdicts) -> str:
    """Return a table for each paper, with a word for each headline claim on each data set."""
    tables = []
    for paper, claims in CLAIMS_BY_PAPER.items():
        selected = _select_verdicts(verdicts, claims, is_default=False)
        datasets = _list_datasets(selected)
        rows = [
            f'<tr><th scope="row">{escape(claim.headline)}{"" if claim.reference else "*"}</th>'
            f"{_format_cells(selected, claim, datasets, _format_badge)}</tr>"
            for claim in claims
            if claim.headline
        ]
        if selected:
            tables.append(_format_table("overview", [_PAPER_TITLES[paper], *datasets], rows))
    return "\n".join(tables) or _NOT_RUN_HTML


def format_details(verdicts: LinkedVerdicts, paper: str, is_default: bool) -> str:
    """Return a table with each claim's rule, and below it the figures on each data set.

    The library's defaults are judged on only some claims, so the others are then left out.
    """
    selected = _select_verdicts(verdicts, CLAIMS_BY_PAPER[paper], is_default)
    if not selected:
        return _NOT_RUN_HTML
    datasets, judged_keys = _list_datasets(selected), {verdict.claim_key for verdict in selected}
    rows = []
    for claim in CLAIMS_BY_PAPER[paper]:
        if is_default and claim.key not in judged_keys:
            continue
        paper_value = f"The paper: {claim.paper_value}. " if claim.paper_value else ""
        note = f"{paper_value}Rule: {claim.rule}. Null: {claim.null}."
        rows += [
            f'<tr><th colspan="{len(datasets)}" scope="colgroup">{escape(claim.title)}'
            f"<small>{escape(note)}</small></th></tr>",
            f"<tr>{_format_cells(selected, claim, datasets, _format_figures)}</tr>",
        ]
    return _format_table("details", datasets, rows)


def _select_verdicts(
    verdicts: LinkedVerdicts, claims: Iterable[Claim], is_default: bool
) -> LinkedVerdicts:
    keys = {claim.key for claim in claims}
    return {
        verdict: url
        for verdict, url in verdicts.items()
        if verdict.claim_key in keys and verdict.is_default == is_default
    }


def _list_datasets(verdicts: LinkedVerdicts) -> list[str]:
    return list(dict.fromkeys(verdict.dataset for verdict in verdicts))


def _format_cells(
    verdicts: LinkedVerdicts,
    claim: Claim,
    datasets: Sequence[str],
    format_content: Callable[[Verdict, str], str],
) -> str:
    contents = {
        verdict.dataset: format_content(verdict, url)
        for verdict, url in verdicts.items()
        if verdict.claim_key == claim.key
    }
    return "".join(f"<td>{contents.get(name, '<small>not run</small>')}</td>" for name in datasets)


def _format_badge(verdict: Verdict, url: str) -> str:
    word = escape(verdict.verdict)
    return f'<a class="verdict verdict-{word}" href="{escape(url)}">{word}</a>'


def _format_figures(verdict: Verdict, url: str) -> str:
    mean, separator, interval = map(escape, verdict.figure.partition(" ("))
    null_mean = escape(verdict.null_figure.partition(" (")[0])
    return (
        f'{_format_badge(verdict, url)}<span class="verdict-figure">{mean}'
        f"<small>{separator}{interval}</small></span>"
        f'<small class="verdict-null">null: {null_mean}</small>'
    )


def _format_table(kind: str, header: Iterable[str], rows: Iterable[str]) -> str:
    header_cells = "".join(f'<th scope="col">{escape(name)}</th>' for name in header)
    # A blank line would end the HTML block in Markdown.
    return "\n".join(
        [
            f'<table class="verdicts verdicts-{kind}">',
            f"<thead><tr>{header_cells}</tr></thead>",
            *("<tbody>", *rows, "</tbody>"),
            "</table>",
        ]
    )
