"""`describe_phenotypes`, and `analyze_phenotypes`, which returns the tables behind it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from phenokin.errors import InputError
from phenokin.phenotyping.description import columns
from phenokin.phenotyping.description.covariates import CALLER, measure_covariates
from phenokin.phenotyping.description.curves import CURVE_COLUMNS, estimate_curves
from phenokin.phenotyping.description.follow_up import fill_index_dates
from phenokin.phenotyping.description.outcomes import Outcome, OutcomeNames, measure_outcomes
from phenokin.phenotyping.description.regression import estimate_associations
from phenokin.phenotyping.description.traits import summarize_traits
from phenokin.phenotyping.estimators.limestone import Limestone
from phenokin.phenotyping.summary import MIN_MEMBERSHIP_COUNT
from phenokin.phenotyping.tensors.builder import rebuild_tensor
from phenokin.phenotyping.tensors.count_tensor import CountTensor
from phenokin.records import Cohort, Records, select_cohort
from phenokin.records.features.observation_window import locate_members
from phenokin.records.features.settings import validate_settings

_ASSOCIATION_COLUMNS = """outcome phenotype measure members member_events others other_events
    unadjusted estimate lower upper p_value q_value note adjusted_for""".split()  # noqa: SIM905


@dataclass(frozen=True, eq=False, repr=False)
class PhenotypeAnalysis:
    """The result of `analyze_phenotypes`. Nothing in it is masked.

    Attributes
    ----------
    table : DataFrame
        The result of `describe_phenotypes`.
    traits : DataFrame
        By phenotype, trait and level (empty but for text): the members with a `known` value, the
        `count` with that level or with yes, the `mean` or share, and the `sd` of a quantity.
    cohort_traits : DataFrame
        The same for the whole cohort, without the column phenotype.
    trait_values : DataFrame
        By patient id, the values that those two summarize.
    skipped_columns : dict of str to str
        Why each other extra column of `patients` is no trait.
    associations : DataFrame
        By outcome and phenotype: the `measure`; the `members` and `others` who were analyzed, with
        their `member_events` and `other_events`; the `unadjusted` and the adjusted `estimate`, with
        the `lower` and `upper` limit of its 95% interval; `p_value`; `q_value`, corrected over
        all rows by Benjamini and Hochberg's method; a `note` on a missing or penalized estimate;
        and the covariates that it is `adjusted_for`.
    curves : DataFrame
        By outcome, phenotype, group (members or others) and day of follow-up: the `events` so far,
        the patients `remaining` at risk, and the cumulative `risk` with its 95% interval.
        Survival is one minus the risk. Only dated outcomes have curves.
    members : DataFrame of bool
        By patient id and phenotype: whether the patient has half an expected order or more.
    outcomes : dict of str to Outcome
        Each outcome's `values` and `days` by patient id, its `attrition` and its `description`.
    """

    table: pd.DataFrame
    traits: pd.DataFrame
    cohort_traits: pd.DataFrame
    trait_values: pd.DataFrame
    skipped_columns: dict[str, str]
    associations: pd.DataFrame
    curves: pd.DataFrame
    members: pd.DataFrame
    outcomes: dict[str, Outcome]

    def __repr__(self) -> str:
        return f"<PhenotypeAnalysis of {len(self.table)} phenotypes: {list(self.outcomes)}>"


def describe_phenotypes(
    model: Limestone,
    records: Records,
    cohort: Cohort | None = None,
    *,
    outcomes: OutcomeNames = None,
    adjust_for: Sequence[str] = (),
    traits: Sequence[str] | None = None,
    landmark_days: int | None = None,
    follow_up_days: int | None = None,
    tensor: CountTensor | None = None,
) -> pd.DataFrame:
    """Describe the patients of each phenotype, and its association with outcomes.

    A member has half an expected order or more, so a patient can have several phenotypes. Each
    association compares the members with the rest of the cohort, adjusted for age, sex, and the
    visits, diagnoses and orders in the window, and for up to ten other phenotypes that are clearly
    associated with the outcome. For a dated outcome, membership and covariates come only from
    records up to a landmark day, and follow-up starts after it.

    Parameters
    ----------
    model : Limestone
        A fitted model. The features are made with its `feature_settings_`.
    records : Records
    cohort : Cohort, optional
        By default the model's `select_cohort` is repeated on `records`, without its `patient_ids`,
        which no model stores. After any other cohort, the default is everyone on whole records.
    outcomes : list of str or mapping, optional
        Columns of `patients`, "death", or "label" for the cohort's labels. A mapping gives names
        to those or to lists of codes, as in ``{"heart failure": ["428", "I50"]}``. By default:
        two labels of cases and controls, death, and any yes-or-no column that is named like an
        outcome, such as admitted_next_year.
    adjust_for : list of str
        Further columns of `patients` to adjust for, such as "clinic".
    traits : list of str, optional
        The columns of `patients` to summarize. By default all extra ones but outcomes,
        identifiers, dates and free text.
    landmark_days : int, optional
        The last day before follow-up, counted from the index date. By default, the window's last
        day. If the window is open, it is the largest of 365, 180, 90, 30, 7, 1 and 0 that is at
        most a third of the median follow-up.
    follow_up_days : int, optional
        The longest follow-up of a dated outcome.
    tensor : CountTensor, optional
        The cohort's tensor, if it is already built.

    Returns
    -------
    DataFrame
        By phenotype: label, patients and share; the mean and sd of age, of the counts of care and
        of other quantities; and the share who are female, or have each level of a trait. Each
        outcome adds columns that start with its name: members (those analyzed), events, the
        adjusted odds_ratio, hazard_ratio or mean_difference, lower, upper, p_value, q_value, note.

    Examples
    --------
    >>> import phenokin as pk
    >>> ids, index = [str(n) for n in range(200)], np.arange(200)
    >>> orders = pd.DataFrame({"patient_id": ids, "drug": ["metformin", "insulin"] * 100})
    >>> orders["diagnosis"] = ["E11.9", "E11.65"] * 100
    >>> is_admitted = index % 20 < 2 + index % 2 * 8
    >>> patients = pd.DataFrame({"patient_id": ids, "admitted": is_admitted.astype(int)})
    >>> records = pk.Records(medications=orders, patients=patients)
    >>> model = pk.Limestone(2, random_state=0).fit(pk.count_tensor(records))
    >>> table = describe_phenotypes(model, records, outcomes=["admitted"])
    >>> sorted(table["admitted_odds_ratio"].round(2))
    [0.11, 9.0]
    """
    return analyze_phenotypes(**locals()).table


def analyze_phenotypes(
    model: Limestone,
    records: Records,
    cohort: Cohort | None = None,
    *,
    outcomes: OutcomeNames = None,
    adjust_for: Sequence[str] = (),
    traits: Sequence[str] | None = None,
    landmark_days: int | None = None,
    follow_up_days: int | None = None,
    tensor: CountTensor | None = None,
) -> PhenotypeAnalysis:
    """Return the table of `describe_phenotypes`, with long tables, attrition and survival curves.

    The parameters are those of `describe_phenotypes`.
    """
    check_is_fitted(model)
    settings = model.feature_settings_ or (None if tensor is None else tensor.settings)
    validate_settings(settings)
    assert settings is not None
    window_days = settings["arguments"]["window_days"]
    if cohort is None and (selection := (settings["cohort"] or {}).get("selection")):
        cohort = select_cohort(records, **selection)
    cohort = fill_index_dates(records, cohort)
    if tensor is not None and not tensor.patient_ids.equals(cohort.labels.index):
        raise InputError(f"`{CALLER}: tensor` must have the cohort's patients, in its order.")
    measured = measure_outcomes(
        records,
        cohort,
        outcomes,
        landmark_days=landmark_days,
        follow_up_days=follow_up_days,
        window_days=window_days,
    )
    outcome_columns = {outcome.column for outcome in measured.values() if outcome.column}
    adjust_for = columns.validate_columns(records, adjust_for, "adjust_for", outcome_columns)
    if traits is None:
        traits, skipped_columns = columns.choose_trait_columns(records, outcome_columns)
    else:
        traits = columns.validate_columns(records, traits, "traits", outcome_columns)
        skipped_columns = {}
    patients = records.patients.iloc[locate_members(records, cohort, CALLER)[0]]
    patients = patients.set_axis(cohort.labels.index)

    def find_members(scored_cohort: Cohort, counts: CountTensor | None = None) -> pd.DataFrame:
        counts = rebuild_tensor(settings, records, scored_cohort) if counts is None else counts
        phenotypes = model.summary_.index
        expected_counts = np.asarray(model.transform(counts))[:, phenotypes]
        return pd.DataFrame(expected_counts >= MIN_MEMBERSHIP_COUNT, patients.index, phenotypes)

    members = find_members(cohort, tensor)
    members_by_window = {(cohort.window, cohort.codes): members}
    associations, curves = [], []
    for name, outcome in measured.items():
        if (key := (outcome.cohort.window, outcome.cohort.codes)) not in members_by_window:
            members_by_window[key] = find_members(outcome.cohort)
        covariates = _add_columns(outcome.covariates, patients[adjust_for])
        rows = estimate_associations(members_by_window[key], outcome, covariates)
        associations.append(rows.assign(outcome=name))
        if outcome.kind == "time":
            curves.append(estimate_curves(members_by_window[key], outcome).assign(outcome=name))

    covariates = measure_covariates(records, cohort, window_days)
    trait_values = _add_columns(covariates, patients[list(traits)])
    if cohort.labels.notna().any() and "label" not in outcome_columns:
        trait_values["cohort"] = cohort.labels.astype("string").array
    trait_table = summarize_traits(members, trait_values)
    everyone = pd.DataFrame({0: True}, members.index)
    association_table = _correct_p_values(_concatenate(associations, _ASSOCIATION_COLUMNS))
    return PhenotypeAnalysis(
        _build_wide_table(model, members, trait_table, association_table),
        trait_table,
        summarize_traits(everyone, trait_values).drop(columns="phenotype"),
        trait_values,
        skipped_columns,
        association_table,
        _concatenate(curves, ["outcome", *CURVE_COLUMNS]),
        members,
        measured,
    )


def _add_columns(covariates: pd.DataFrame, extras: pd.DataFrame) -> pd.DataFrame:
    """Join by row. A user's column that has a covariate's name is renamed, but for age."""
    extras = extras.drop(
        columns=covariates.columns.intersection(["age", "birth_year"]), errors="ignore"
    )
    names = {name: f"{name}_column" for name in covariates}
    return pd.concat([covariates, extras.rename(columns=names)], axis=1)


def _concatenate(tables: list[pd.DataFrame], names: list[str]) -> pd.DataFrame:
    tables = [table for table in tables if len(table)] or [pd.DataFrame()]
    return pd.concat(tables, ignore_index=True).reindex(columns=names)


def _correct_p_values(associations: pd.DataFrame) -> pd.DataFrame:
    from statsmodels.stats.multitest import fdrcorrection

    p_values = associations["p_value"].dropna()
    return associations.assign(q_value=pd.Series(fdrcorrection(p_values)[1], p_values.index))


def _build_wide_table(
    model: Limestone, members: pd.DataFrame, traits: pd.DataFrame, associations: pd.DataFrame
) -> pd.DataFrame:
    table = {"label": model.summary_["label"], "patients": members.sum(), "share": members.mean()}
    for (trait, level), rows in traits.set_index("phenotype").groupby(
        ["trait", "level"], sort=False
    ):
        if rows["count"].isna().all():
            table |= {f"{trait}_mean": rows["mean"], f"{trait}_sd": rows["sd"]}
        else:
            table[f"{trait}={level}_share" if level else f"{trait}_share"] = rows["mean"]
    for name, rows in associations.set_index("phenotype").groupby("outcome", sort=False):
        measure = "_".join(rows["measure"].iloc[0].split()[-2:])
        rows = rows.rename(columns={"member_events": "events", "estimate": measure})
        suffixes = ["members", "events", measure, "lower", "upper", "p_value", "q_value", "note"]
        if measure == "mean_difference":
            suffixes.remove("events")
        table |= {f"{name}_{suffix}": rows[suffix] for suffix in suffixes}
    return pd.DataFrame(table, members.columns)
