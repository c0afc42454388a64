"""Judge claims in a chapter, and carry the verdicts in its outputs to the claims page."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from IPython.display import display

from phenokin.errors import InputError
from phenokin.report.masking import Mask
from phenokin.report.verdicts import CLAIMS
from phenokin.report.verdicts.rules import FAILS, HOLDS, METADATA_KEY, Values, Verdict
from phenokin.runs.chapter import Chapter
from phenokin.runs.parameters import validate_name

SIMULATION_DATASET, RECORDS_DATASET = "Simulation", "These records"
METHOD_NAMES = {False: "the paper's", True: "our default"}  # By `Verdict.is_default`.


class Evidence(NamedTuple):
    """Measures by claim key, on the data and on the claim's null.

    A measure is a Series with a value for each repeat, or a number if it involves no random
    choice. A DataFrame of repeats by claim keys will do for either field.
    """

    values: Mapping[str, Values] | pd.DataFrame
    null_values: Mapping[str, Values] | pd.DataFrame


def show_verdicts(
    run: Chapter,
    evidence: Evidence,
    caption: str,
    *,
    anchor: str,
    default_evidence: Evidence | None = None,
    dataset: str | None = None,
    folded: bool = False,
    glue_prefix: str | None = "",
) -> list[Verdict]:
    """Judge the claims in ``evidence``, and show the table that the claims page links to.

    Parameters
    ----------
    run : Chapter
    evidence : Evidence
        Of the paper's method.
    caption : str
    anchor : str
        The table's id, unique in the chapter.
    default_evidence : Evidence, optional
        Of the library's defaults, where they differ from the paper's method.
    dataset : str, optional
        The column of the claims page; by default, that of ``run.inputs``. Figures are masked
        unless it is ``SIMULATION_DATASET``. Only one table may judge a claim on a data set.
    folded : bool
    glue_prefix : str or None
        The prose gets ``{prefix}{key}_verdict``, a verb phrase such as "holds" or "is unclear",
        and ``{prefix}{key}_figure``. The defaults' keys start with ``default_``. None glues
        nothing.
    """
    dataset = dataset or (SIMULATION_DATASET if run.inputs.simulated else RECORDS_DATASET)
    mask = Mask(active=False) if dataset == SIMULATION_DATASET else run.mask
    verdicts = []
    for is_default, method_evidence in (False, evidence), (True, default_evidence):
        values, null_values = method_evidence or ({}, {})
        for key in values:
            validate_name("claim", key, CLAIMS)
            if key not in null_values:
                raise InputError(f"The claim {key!r} has no null_values: {CLAIMS[key].null}.")
            if not np.all(pd.isna(values[key])):
                judgment = CLAIMS[key].judge_values(values[key], null_values[key], mask)
                verdicts.append(Verdict(key, dataset, is_default, anchor, *judgment))
    verdicts.sort(key=lambda verdict: list(CLAIMS).index(verdict.claim_key))
    run.table(_build_table(verdicts), caption, anchor=anchor, folded=folded, unmasked=True)
    # An output with no data renders as nothing, and stays in a stored notebook.
    display({}, raw=True, metadata={METADATA_KEY: [verdict._asdict() for verdict in verdicts]})
    if glue_prefix is not None:
        for verdict in verdicts:
            name = f"{glue_prefix}{'default_' * verdict.is_default}{verdict.claim_key}"
            phrase = format_verb_phrase(verdict)
            run.glue_unmasked(**{f"{name}_verdict": phrase, f"{name}_figure": verdict.figure})
    return verdicts


def format_verb_phrase(verdict: Verdict) -> str:
    """Return the verdict as the predicate of a sentence whose subject is the claim."""
    return verdict.verdict if verdict.verdict in (HOLDS, FAILS) else f"is {verdict.verdict}"


def _build_table(verdicts: list[Verdict]) -> pd.DataFrame:
    has_defaults = any(verdict.is_default for verdict in verdicts)
    return pd.DataFrame(
        {
            "claim": CLAIMS[verdict.claim_key].title,
            "method": METHOD_NAMES[verdict.is_default] if has_defaults else "",
            "verdict": verdict.verdict,
            "result": verdict.figure,
            "rule": CLAIMS[verdict.claim_key].rule,
            "null": verdict.null_figure,
        }
        for verdict in verdicts
    )
