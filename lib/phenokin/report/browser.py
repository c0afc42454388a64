"""The phenotype browser: a card for each reportable phenotype, with filters and sorting."""

import json
from collections.abc import Mapping
from dataclasses import dataclass

import jinja2
import numpy as np
import pandas as pd
from IPython.display import display

from phenokin.errors import InputError
from phenokin.phenotyping.estimators.limestone import Limestone
from phenokin.phenotyping.labels import build_labels
from phenokin.phenotyping.tensors.count_tensor import CountTensor
from phenokin.records import Records
from phenokin.report.browser_terms import find_drug_terms
from phenokin.report.display import MATHJAX_IGNORE_CLASSES, format_id_attribute
from phenokin.report.downloads import format_table_link
from phenokin.report.masking import Mask
from phenokin.report.phenotypes import build_phenotype_table, select_reportable_entries

_MODE_TITLES = {
    "diagnosis": "Diagnoses",
    "medication": "Medications",
    "condition": "Recorded diagnoses",
    "procedure": "Procedures",
    "lab": "Labs",
}
_ENTRY_COLUMNS = ["mode", "code", "name", "probability"]
_MIN_STABILITY = 0.5
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("phenokin.report"),
    autoescape=jinja2.select_autoescape(["html"]),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


@dataclass(frozen=True)
class Card:
    """The masked values of one phenotype. The page is a function of these alone.

    Attributes
    ----------
    entries : dict of str to list of (code, name, probability)
        By mode, in descending order of the rounded probability.
    prevalence, stability : float or None
        None if hidden, or not measured.
    terms : dict of str to list of str
        By filter, the values that select this card.
    """

    number: int
    label: str
    entries: dict[str, list[tuple[str, str, float]]]
    orders_text: str
    prevalence_text: str
    prevalence: float | None
    stability: float | None
    cautions: list[str]
    terms: dict[str, list[str]]


def show_browser(
    model: Limestone,
    tensor: CountTensor,
    mask: Mask,
    stability: pd.Series | None = None,
    *,
    records: Records | None = None,
    caption: str = "",
    anchor: str = "phenotype-browser",
) -> None:
    """Display a card for each phenotype that may be published, and offer them as ``anchor``.xlsx.

    Parameters
    ----------
    model : Limestone
    tensor : CountTensor
        The training data.
    mask : Mask
    stability : Series of float, optional
        By phenotype, the share of refits that found it: ``model.recurrence(tensor)["recurrence"]``.
    records : Records, optional
        The source of ``tensor``. With it, medications can be filtered by ingredient and by class,
        however they were grouped.
    caption : str
    anchor : str
        The browser's id. That of a card is ``<anchor>-<phenotype>``.
    """
    cards = build_cards(model, tensor, mask, stability, records)
    lines = [f"{card.number}: {card.label}" for card in cards]
    markup = render_browser(cards, caption, anchor)
    display({"text/html": markup, "text/plain": "\n".join(lines)}, raw=True)


def build_cards(
    model: Limestone,
    tensor: CountTensor,
    mask: Mask,
    stability: pd.Series | None = None,
    records: Records | None = None,
) -> list[Card]:
    """Return the cards by phenotype number. See ``show_browser`` for the parameters."""
    if stability is not None and not (
        isinstance(stability, pd.Series) and stability.dropna().between(0, 1).all()
    ):
        raise InputError("stability must be a Series of shares from 0 to 1, indexed by phenotype.")
    entries = select_reportable_entries(model, tensor, mask)
    if entries.empty:
        return []
    entries = sort_entries(entries)
    # The model's own labels may name a withheld code.
    labels = build_labels(entries)
    table = build_phenotype_table(model, tensor, mask)
    has_drugs = "medication" in tensor.axes
    drug_terms = find_drug_terms(records, tensor, mask) if records and has_drugs else {}
    cards = []
    for number, rows in entries.groupby("phenotype"):
        by_mode: dict[str, list[tuple[str, str, float]]] = {}
        for mode, code, name, probability in rows[_ENTRY_COLUMNS].to_numpy():
            by_mode.setdefault(mode, []).append((code, name, round(float(probability), 2)))
        summary, texts = model.summary_.loc[number], table.loc[number]
        recurrence = None if stability is None else _round_share(stability.get(number), 2)
        cautions = list(filter(None, texts["caution"].split("; ")))
        if recurrence is not None and recurrence < _MIN_STABILITY:
            cautions.append("most refits do not find it")
        cards.append(
            Card(
                number=int(number),
                label=labels[number],
                entries=by_mode,
                orders_text=texts["orders"],
                prevalence_text=texts["patients"],
                prevalence=_round_share(mask.fractions(summary["patients"], len(tensor)), 4),
                stability=recurrence,
                cautions=cautions,
                terms=_collect_terms(by_mode, drug_terms),
            )
        )
    return cards


def sort_entries(entries: pd.DataFrame) -> pd.DataFrame:
    """Order ties in masked probability by name, since the model's order would refine them."""
    codes = entries["code"].astype(str)
    entries = entries.assign(
        code=codes,
        name=entries["name"].astype(object).fillna(codes).astype(str),
        mode_index=entries.groupby(["phenotype", "mode"], sort=False).ngroup(),
    )
    return entries.sort_values(
        ["mode_index", "probability", "name", "code"], ascending=[True, False, True, True]
    ).drop(columns="mode_index")


def render_browser(cards: list[Card], caption: str, anchor: str) -> str:
    """Return self-contained HTML, which shows every card if scripts are disabled."""
    format_id_attribute(anchor, download=True)
    return _TEMPLATES.get_template("browser.html").render(
        cards=cards,
        caption=caption,
        anchor=anchor,
        classes=MATHJAX_IGNORE_CLASSES,
        mode_titles=_MODE_TITLES,
        format_json=json.dumps,
        download_link=_format_download_link(cards, caption, anchor) if cards else "",
    )


def _round_share(share: float | np.ndarray | None, decimals: int) -> float | None:
    return None if share is None or pd.isna(share) else round(float(share), decimals)


def _collect_terms(
    entries: Mapping[str, list[tuple[str, str, float]]],
    drug_terms: Mapping[str, Mapping[str, set[str]]],
) -> dict[str, list[str]]:
    terms = {}
    for mode, rows in entries.items():
        if mode == "medication" and drug_terms:
            for facet, by_code in drug_terms.items():
                terms[facet] = sorted(set().union(*(by_code.get(code, ()) for code, _, _ in rows)))
        else:
            terms[mode] = sorted({name for _, name, _ in rows})
    return terms


def _format_download_link(cards: list[Card], caption: str, anchor: str) -> str:
    rows = [
        {
            "phenotype": str(card.number),
            "label": card.label,
            "mode": mode,
            "code": code,
            "name": name,
            "probability": f"{probability:.2f}",
            "orders": card.orders_text,
            "prevalence": card.prevalence_text,
            "stability": "" if card.stability is None else f"{card.stability:.2f}",
            "cautions": "; ".join(card.cautions),
        }
        for card in cards
        for mode, entries in card.entries.items()
        for code, name, probability in entries
    ]
    cells = pd.DataFrame(rows)
    numeric_columns = cells.columns.get_indexer(["phenotype", "probability", "orders", "stability"])
    return format_table_link(cells, numeric_columns.tolist(), caption, anchor)
