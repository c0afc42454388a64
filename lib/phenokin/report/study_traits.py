"""Age, sex and other traits by group of patients, as masked text. See also `study_tables`."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from phenokin.phenotyping.description.traits import summarize_traits
from phenokin.records.features.baseline_table import standardize_difference
from phenokin.report.masking import HIDDEN_TEXT, Mask

EVERYONE = "all patients"
_POOLED_LEVEL = "rarer values"
_TITLES = {"age": "age, years", "birth_year": "year of birth"}


class _Row(NamedTuple):
    """One characteristic, by group. The means and variances reveal no more than the texts."""

    texts: list[str]
    means: np.ndarray
    variances: np.ndarray


def format_group_traits(values: pd.DataFrame, groups: pd.DataFrame, mask: Mask) -> pd.DataFrame:
    """Return the baseline table: each column of ``values`` in everyone and in disjoint ``groups``.

    ``groups`` has a boolean column for each. The standardized difference is the first group less
    the second. If a group has under 11 patients, none is shown.
    """
    groups = groups if mask.enough(groups.sum()).all() else groups.iloc[:, :0]
    formatter = _TraitFormatter(groups, mask, are_disjoint=True)
    rows = formatter.build_rows(values)
    sizes = {"patients": [mask.count(size) for size in formatter.sizes]}
    table = formatter.tabulate(sizes | {title: row.texts for title, row in rows.items()})
    if len(groups.columns) > 1:
        differences = [
            standardize_difference(row.means[[2, 1]], row.variances[[2, 1]])
            for row in rows.values()
        ]
        table["standardized difference"] = [
            f"{value:z.2f}" if np.isfinite(value) else "" for value in [np.nan, *differences]
        ]
    return table.rename_axis("characteristic")


def format_member_traits(values: pd.DataFrame, members: pd.DataFrame, mask: Mask) -> pd.DataFrame:
    """Summarize each column of ``values``, with a row for each boolean column of ``members``."""
    formatter = _TraitFormatter(members, mask, are_disjoint=False)
    total = len(members)
    sizes = [
        HIDDEN_TEXT
        if mask.is_small([size, total - size]).any()
        else mask.format_count_and_share(size, total)
        for size in formatter.sizes[1:]
    ]
    rows = {title: row.texts for title, row in formatter.build_rows(values).items()}
    table = formatter.tabulate({"patients": [mask.count(total), *sizes]} | rows)
    return table.T.rename_axis("phenotype")


class _TraitFormatter:
    """Masks the traits of everyone, which is the first group, and of each of ``groups``."""

    def __init__(self, groups: pd.DataFrame, mask: Mask, *, are_disjoint: bool) -> None:
        self.titles = [EVERYONE, *groups.columns]
        self.groups = pd.DataFrame(
            np.column_stack([np.ones(len(groups), bool), groups]), dtype=bool
        )
        self.sizes = self.groups.sum().to_numpy()
        self.mask, self.are_disjoint = mask, are_disjoint

    def tabulate(self, rows: dict[str, list[str]]) -> pd.DataFrame:
        return pd.DataFrame(list(rows.values()), list(rows), self.titles)

    def build_rows(self, values: pd.DataFrame) -> dict[str, _Row]:
        """Return the rows of each column of ``values`` that is not constant, by title."""
        rows: dict[str, _Row] = {}
        for name in values.columns[values.nunique(dropna=False) > 1]:
            title = _TITLES.get(name, str(name).replace("_", " "))
            summary = summarize_traits(self.groups, values[[name]])
            known = summary.groupby("phenotype")["known"].first().to_numpy()
            counts = summary.pivot(index="level", columns="phenotype", values="count")
            unknown = self.sizes - known
            if list(counts.index) != [""]:
                levels = self._hide_cells(self._merge_rare_levels(counts))
                for level, row in levels.iterrows():
                    rows[f"{title}: {level}"] = self._format_counts(row.to_numpy())
                parts = [known]
            elif counts.isna().all(axis=None):
                rows[title], parts = self._format_means(summary), [known]
            else:
                yes = counts.to_numpy()[0]
                shown = self._hide_cells(pd.DataFrame([yes, self.sizes - yes]))
                rows[title], parts = self._format_counts(shown.to_numpy()[0]), [yes, known - yes]
            # This row is absent for zeros and for small counts alike, so its absence says neither.
            if unknown.any() and not self.mask.is_small([unknown, *parts]).any():
                rows[f"{title}: not recorded"] = self._format_counts(unknown)
        return rows

    def _merge_rare_levels(self, counts: pd.DataFrame) -> pd.DataFrame:
        """Merge levels until each has enough patients. A rare level's name may identify them."""
        is_pooled = self.mask.select_pooled_rows(counts[0])
        merged = counts[~is_pooled]
        if is_pooled.any():
            common_levels = counts.index[is_pooled & self.mask.enough(counts[0])]
            title = " or ".join([*map(str, common_levels), _POOLED_LEVEL])
            merged = pd.concat([merged, counts[is_pooled].sum().to_frame(title).T])
        return merged if len(merged) > 1 else merged.iloc[:0]

    def _hide_cells(self, counts: pd.DataFrame) -> pd.DataFrame:
        """Set the small cells of levels by groups to NaN, and those that would bound them."""
        indices = list(range(len(self.sizes)))
        blocks = [indices[:1], indices[1:]] if self.are_disjoint else [[i] for i in indices]
        cells = counts.to_numpy(float, copy=True)
        for block in filter(None, blocks if len(cells) else []):
            cells[np.ix_(self.mask.select_pooled_rows(cells[:, block]), block)] = np.nan
        return pd.DataFrame(cells, counts.index)

    def _format_counts(self, counts: np.ndarray) -> _Row:
        format_cell = self.mask.format_count_and_share if self.are_disjoint else self.mask.share
        texts = [
            HIDDEN_TEXT if np.isnan(count) else format_cell(count, size)
            for count, size in zip(counts, self.sizes, strict=True)
        ]
        shares = self.mask.fractions(counts, self.sizes)
        return _Row(texts, shares, shares * (1 - shares))

    def _format_means(self, summary: pd.DataFrame) -> _Row:
        is_shown = self.mask.enough(summary["known"]) & (summary["known"] > 1)
        means, deviations = (summary[name].where(is_shown).to_numpy() for name in ("mean", "sd"))
        texts = [
            HIDDEN_TEXT if np.isnan(mean) else f"{mean:.1f} ± {deviation:.1f}"
            for mean, deviation in zip(means, deviations, strict=True)
        ]
        return _Row(texts, means, deviations**2)
