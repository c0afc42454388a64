"""``phenokin neighbors``: print a patient's nearest patients. The output is patient data."""

import sys
from pathlib import Path

import pandas as pd

from phenokin import storage
from phenokin._utils.constraints import integer
from phenokin.errors import InputError
from phenokin.explain import Explanation, why_alike
from phenokin.explain.decomposition import MAX_NEIGHBORS
from phenokin.phenotyping.description.columns import parse_binary
from phenokin.records import Cohort, Records, read
from phenokin.runs.study import read_study
from phenokin.similarity.index.estimator import PatientIndex
from phenokin.similarity.index.outcomes import DEATH, Outcome
from phenokin.similarity.validation import find_patient_rows, to_patient_ids

_CODES_PER_PATIENT, _CODES_PER_NEIGHBOR = 10, 3


def print_neighbors(
    source: str,
    patient_id: str,
    *,
    n_neighbors: int | None = None,
    outcome: list[str] | None = None,
    horizon_days: int = 365,
    index_path: Path | None = None,
    study_path: str | None = None,
) -> None:
    """Print the patient's codes, the nearest patients with shared codes, and any outcome's rate.

    The index is loaded from ``index_path``. If that file does not exist, an index is fitted on
    ``source`` and saved there. Of the study file, only the section ``read`` applies.
    """
    (integer(1, MAX_NEIGHBORS) | None).validate("--neighbors", n_neighbors)
    integer(1).validate("--horizon-days", horizon_days)
    records = read(source, **read_study(study_path)["read"])
    find_patient_rows(to_patient_ids(patient_id), records.patient_ids, source)
    index = _load_or_fit_index(records, index_path)
    patient = _select_patient(patient_id)
    options: dict = {"horizon_days": horizon_days}
    if outcome:
        options["outcome"] = _parse_outcome(records, outcome)
    neighbors = index.find_neighbors(records, patient, n_neighbors=n_neighbors, **options)
    explanation = why_alike(index, records, patient_id, neighbors, cohort=patient)

    _print_line(f"Patient {patient_id}: {_describe_patient(explanation)}")
    print()
    shared_names = _list_shared_names(explanation)
    for row in neighbors.to_dict("records"):
        details = [f"distance {row['distance']:.2f}"]
        if "neighbor_date" in row:
            details.append(f"as of {row['neighbor_date']:%Y-%m-%d}")
        if "neighbor_outcome" in row:
            details.append("had the outcome" if row["neighbor_outcome"] else "no outcome")
        _print_line(f"{row['rank']:>3}. {row['neighbor_id']} ({', '.join(details)})")
        _print_line(f"     Both have: {shared_names.get(row['neighbor_id'], 'no code')}")
    if outcome:
        print()
        is_timed = "neighbor_date" in neighbors
        title = ", ".join(outcome) + (f" within {horizon_days:,} days" if is_timed else "")
        _print_rate(index.estimate_outcome(records, patient, **options), title)


def _load_or_fit_index(records: Records, path: Path | None) -> PatientIndex:
    if path is not None and path.exists():
        if not isinstance(index := storage.load(path), PatientIndex):
            raise InputError(f"--index {path} holds a {type(index).__name__}, not a PatientIndex.")
        return index
    hint = "" if path else " To keep it for the next query, add --index FILE."
    print(f"Fitting an index on {records.n_patients:,} patients.{hint}", file=sys.stderr)
    index = PatientIndex(random_state=0).fit(records)
    if path is not None:
        storage.save(index, path)
    return index


def _select_patient(patient_id: str) -> Cohort:
    """Return a cohort of one patient's whole record."""
    return Cohort(pd.Series(float("nan"), [patient_id]), pd.Series(pd.NaT, [patient_id]))


def _parse_outcome(records: Records, words: list[str]) -> Outcome:
    """Return "death", a column of the patients table, or else diagnosis codes."""
    if words == [DEATH]:
        return DEATH
    if len(words) == 1 and words[0] in records.patients:
        column = records.patients[words[0]].set_axis(records.patient_ids)
        indicators = parse_binary(column)
        return column if indicators is None else pd.Series(indicators, column.index)
    return words


def _describe_patient(explanation: Explanation) -> str:
    codes = explanation.codes.query("whose == 'patient' and n_visits > 0").drop_duplicates(
        ["kind", "code"]
    )
    names = codes.sort_values("n_visits", ascending=False, kind="stable")["name"].tolist()
    hidden_count = len(names) - _CODES_PER_PATIENT
    suffix = f"; and {hidden_count:,} more" if hidden_count > 0 else ""
    return "; ".join(names[:_CODES_PER_PATIENT]) + suffix or "no code that the index reads"


def _list_shared_names(explanation: Explanation) -> pd.Series:
    """Return, by neighbor, the codes in both records that contribute most."""
    codes = explanation.codes.query("n_visits > 0")
    totals = codes.groupby(["neighbour_id", "kind", "code", "name"])["contribution"]
    shared = totals.sum()[totals.size() == 2].sort_values(ascending=False).reset_index()
    strongest = shared.groupby("neighbour_id").head(_CODES_PER_NEIGHBOR)
    return strongest.groupby("neighbour_id")["name"].agg("; ".join)


def _print_rate(estimate: pd.DataFrame, title: str) -> None:
    [row] = estimate.to_dict("records")
    if row["is_prevalent"]:
        _print_line(f"Outcome {title}: the patient already has it, so no rate applies.")
    else:
        _print_line(
            f"Outcome {title}: {row['n_outcomes']:,} of the {row['n_neighbors']:,} nearest "
            f"patients, {row['outcome_rate']:.1%} (95% interval {row['rate_low']:.1%} to "
            f"{row['rate_high']:.1%}). Overall: {row['overall_rate']:.1%}."
        )
    for reason, count in estimate.attrs["left_out"].items():
        if count:
            print(f"Left out. {reason}: {count:,}")


def _print_line(text: str) -> None:
    """Print text from the records, without any control character that a terminal would obey."""
    print("".join(character if character.isprintable() else " " for character in text))
