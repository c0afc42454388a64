"""Labels that name what sets each phenotype apart from the others."""

import numpy as np
import pandas as pd

# A code that is listed in more than this share of the phenotypes distinguishes none of them.
MAX_SHARED_FRACTION = 0.5
MIN_PHENOTYPE_COUNT = 4  # With fewer, that share says little.
_MIN_BASELINE = 1e-3


def build_labels(definitions: pd.DataFrame) -> pd.Series:
    """Return a distinct label for each phenotype of a table such as ``Limestone.phenotypes_``.

    A label names one listed code of each mode: that with the highest ``p * log(1 + p / q)``, where
    p is its probability and q its mean probability in the other phenotypes. A mode is omitted if
    it lists only codes that most phenotypes list. Equal labels gain further codes, then a number.

    >>> rows = [(0, "dx", "gout", 1.0), (1, "dx", "gout", 0.7), (1, "dx", "asthma", 0.3)]
    >>> table = pd.DataFrame(rows, columns=["phenotype", "mode", "code", "probability"])
    >>> build_labels(table.assign(name=table["code"])).tolist()
    ['gout', 'asthma']
    """
    entries = _rank_entries(definitions)
    is_used = ~entries.duplicated(["phenotype", "mode"]) & ~entries["is_shared"]
    entries["is_used"] = is_used | ~entries["phenotype"].duplicated()
    parts: dict[int, list[tuple[int, str]]] = {n: [] for n in sorted(set(entries["phenotype"]))}
    reserves: dict[int, list[tuple[int, str]]] = {number: [] for number in parts}
    for row in entries.itertuples():
        (parts if row.is_used else reserves)[row.phenotype].append((row.mode_index, str(row.name)))

    while True:
        labels = pd.Series(
            {number: _join_names(pairs) for number, pairs in parts.items()}, dtype=str
        )
        # The heaviest of the phenotypes with one label keeps it, unless only it can be extended.
        extensible = labels[
            labels.duplicated(keep=False) & labels.index.map(lambda n: bool(reserves[n]))
        ]
        later = extensible.index.intersection(labels.index[labels.duplicated()])
        if extensible.empty:
            return make_labels_distinct(labels.rename_axis("phenotype"))
        for number in later if len(later) else extensible.index:
            parts[number].append(reserves[number].pop(0))


def make_labels_distinct(labels: pd.Series) -> pd.Series:
    """Append its phenotype's number to each label that repeats an earlier one."""
    return labels.mask(labels.duplicated(), labels + " (" + labels.index.astype(str) + ")")


def _rank_entries(definitions: pd.DataFrame) -> pd.DataFrame:
    """Sort each phenotype's entries from the most distinctive, with shared codes last."""
    phenotype_count = definitions["phenotype"].nunique()
    probabilities = definitions["probability"]
    by_code = probabilities.groupby([definitions["mode"], definitions["code"]])
    baseline = (by_code.transform("sum") - probabilities) / max(phenotype_count - 1, 1)
    is_shared = by_code.transform("size") > MAX_SHARED_FRACTION * phenotype_count
    return definitions.assign(
        mode_index=pd.factorize(definitions["mode"])[0],
        score=probabilities * np.log1p(probabilities / baseline.clip(lower=_MIN_BASELINE)),
        is_shared=is_shared & (phenotype_count >= MIN_PHENOTYPE_COUNT),
    ).sort_values(["is_shared", "score"], ascending=[True, False], kind="stable")


def _join_names(pairs: list[tuple[int, str]]) -> str:
    return " + ".join(name for _, name in sorted(pairs, key=lambda pair: pair[0]))
