"""Withholding the unlinked orders that may treat a hidden code."""

import numpy as np
import pandas as pd

from phenokin.phenotyping.tensors.indications import em
from phenokin.phenotyping.tensors.indications.candidates import build_candidates
from phenokin.phenotyping.tensors.indications.evidence import Evidence

# Of an ingredient's orders that follow a hidden code, the share that the code may explain.
MAX_HIDDEN_SHARE = 0.1


def find_unrelated_ingredients(evidence: Evidence) -> list[str] | None:
    """Return the ingredients that treat no hidden code; None if no order follows such a code.

    This fit has the hidden codes as one more candidate. Its rates serve nothing else.
    """
    orders, ingredients = evidence.orders, evidence.drugs.ingredients
    if not orders["follows_hidden"].any():
        return None
    candidates = build_candidates(evidence, np.ones(len(evidence.contexts["day"]), bool))
    statistics, _, _ = em.fit_rates(
        candidates, pd.factorize(ingredients)[0], em.index_parents(evidence.parents)
    )
    later_drugs = orders["drug"][orders["follows_hidden"]]
    later_counts = np.bincount(
        evidence.drugs.ingredient_indices[later_drugs], minlength=len(ingredients)
    )
    hidden_counts = statistics.counts[:, [evidence.hidden_index]].toarray().ravel()
    is_unrelated = hidden_counts <= MAX_HIDDEN_SHARE * later_counts
    return ingredients.index[is_unrelated & (statistics.order_counts > 0)].tolist()


def withhold_hidden(evidence: Evidence, unrelated_ingredients: list[str] | None) -> Evidence:
    """Remove the hidden codes, and the unlinked orders that may treat them.

    An order is removed whole: a share of it would show that something else took the rest.
    """
    orders, drugs = evidence.orders, evidence.drugs
    is_related = ~drugs.ingredients.index.isin(unrelated_ingredients or [])
    is_withheld = orders["follows_hidden"] & is_related[drugs.ingredient_indices][orders["drug"]]
    is_withheld |= evidence.contexts["is_revealing"][orders["context"]]
    return evidence.select_rows(
        evidence.diagnosis_rows["diagnosis"] != evidence.hidden_index,
        ~is_withheld | (orders["link"] >= 0),
    )
