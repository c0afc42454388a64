"""The study report's computed sentences. They hold only what its tables show."""

from collections.abc import Sequence

import pandas as pd

from phenokin.phenotyping import study_checks as checks
from phenokin.report.masking import Mask
from phenokin.report.study_figures import FALSE_DISCOVERY_RATE
from phenokin.report.study_methods import describe_covariates, describe_split
from phenokin.report.study_tables import format_scores

_MAX_NAMED_COUNT = 3
# Widens a 95% interval to 99.9%, so that one sound report in twenty does not raise the alarm.
_ALARM_WIDTH = 1.68
_SPLIT_NAMES = {"clinic": "Held-out clinics", "period": "A later period"}


def summarize_phenotypes(
    labels: pd.Series, is_stable: pd.Series, is_control_stable: pd.Series
) -> str:
    """Count the phenotypes, and name the first stable ones of ``labels``, which may be shown.

    ``is_stable`` has a value for each fitted phenotype, and ``is_control_stable`` for each of the
    permuted tensor. No phenotype is called stable if the control fails.
    """
    stable, control_count = labels[is_stable[labels.index]], int(is_control_stable.sum())
    shown = f", and {len(labels) or 'none'} can be shown" * (len(labels) < len(is_stable))
    fitted = f"The model has {len(is_stable)} phenotype{'s' * (len(is_stable) != 1)}{shown}."
    control = f"{control_count} of {len(is_control_stable)} fitted to permuted codes"
    if has_control_failed(len(stable), control_count):
        return (
            f"{fitted} Stability is uninformative on these records: refits find {len(stable)} of "
            f"them again, but also {control}, which have no structure."
        )
    named = "; ".join(f"“{label}”" for label in stable.head(_MAX_NAMED_COUNT))
    separator = ", led by " if len(stable) > _MAX_NAMED_COUNT else ": "
    return (
        f"{fitted} Of these, {len(stable) or 'none'} {'are' if len(stable) > 1 else 'is'} stable "
        f"over resampled patients{separator * bool(named)}{named}."
        + f" Refits also find {control}, so some stability may be chance."
        * bool(control_count and named)
    )


def has_control_failed(stable_count: int, control_stable_count: int) -> bool:
    """Return whether permuted codes give at least half as many stable phenotypes as the records."""
    return 0 < stable_count <= 2 * control_stable_count


def summarize_associations(name: str, rows: pd.DataFrame) -> str:
    """Name the phenotypes of ``select_reportable_associations`` that pass the correction."""
    if not (tested_count := int(rows["estimate"].count())):
        return f"Too few patients to show an association of any phenotype with {name}."
    found = rows[rows["q_value"] < FALSE_DISCOVERY_RATE].sort_values("q_value", kind="stable")
    sentence = (
        f"After adjustment and correction for multiple tests, the association with {name} is "
        f"clear for {len(found) or 'none'} of {tested_count} phenotype{'s' * (tested_count > 1)}"
    )
    named = [
        f"“{label}” ({row['measure']} {row['estimate']:z.2f}, {row['lower']:z.2f} to "
        f"{row['upper']:z.2f})"
        for label, row in found.head(_MAX_NAMED_COUNT).iterrows()
    ]
    separator = ", most clearly " if len(found) > len(named) else ": "
    untested_count = len(rows) - tested_count
    remainder = f" There is no estimate for {untested_count} more." * bool(untested_count)
    return f"{sentence}{separator * bool(named)}{'; '.join(named)}.{remainder}"


def summarize_prediction(
    check: checks.PredictionCheck, name: str, floor: Sequence[str], mask: Mask
) -> str:
    """Say whether the phenotypes add to the floor, and whether a rival does better.

    ``floor`` names the columns of ``Outcome.covariates`` that vary.
    """
    _, low, high = check.gains.loc[checks.PHENOTYPES]
    verb = "improve" if low > 0 else "worsen" if high < 0 else "do not clearly improve"
    auc, gains = format_scores(check.auc, mask), format_scores(check.gains, mask, "+")
    baseline = f" from {describe_covariates(floor)}" if floor else ""
    sentence = (
        f"Tested on {describe_split(check)}, the phenotypes {verb} the prediction of {name}"
        f"{baseline}. With them the AUC is {auc[checks.PHENOTYPES]}, a change of "
        f"{gains[checks.PHENOTYPES]}."
    )
    rivals = {checks.CODES: "Regression on all codes", checks.TREES: "Boosted trees"}
    leads = checks.compute_auc_intervals(check.predictions, checks.PHENOTYPES)["low"]
    better = [title for method, title in rivals.items() if leads[method] > 0]
    comparison = (
        f"{' and '.join(better).capitalize()} predicted better."
        if better
        else "Neither regression on all codes nor boosted trees predicted clearly better."
    )
    return f"{sentence} {comparison}"


def summarize_controls(check: checks.PredictionCheck) -> str:
    """Say whether each negative control found nothing, as it should."""
    auc, low, high = check.auc.loc[checks.PERMUTED_LABELS]
    labels = (
        "With permuted labels the AUC is near 0.5, as expected."
        if abs(auc - 0.5) <= _ALARM_WIDTH * (high - low) / 2
        else "With permuted labels the AUC is far from 0.5, so distrust this section."
    )
    tensor = (
        "Phenotypes of permuted codes improve on the floor, so a gain may reflect the amount of "
        "care and not its kind."
        if check.gains.loc[checks.PERMUTED_TENSOR, "low"] > 0
        else "Phenotypes of permuted codes add nothing clear to the floor, as expected."
    )
    return f"{labels} {tensor}"


def explain_split(check: checks.PredictionCheck) -> str:
    """Say why a stricter test set was not used, and what a random one cannot show."""
    sentences = [
        f"{_SPLIT_NAMES[kind]} could not be the test set, because {reason}."
        for kind, reason in check.split.rejections.items()
    ]
    if check.split.kind == "random":
        sentences.append("A random split does not show how a model does elsewhere, or later.")
    return " ".join(sentences)
