"""Scoring the patients of other records with a fitted model of any kind."""

import datetime
import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from phenokin.errors import InputError
from phenokin.phenotyping.solvers.projection import prepare_tensor
from phenokin.phenotyping.tensors.builder import rebuild_tensor
from phenokin.phenotyping.tensors.count_tensor import CountTensor
from phenokin.records import Cohort, EmptyCohortError, Records, cohort_at, select_cohort
from phenokin.records.cohorts.base import move_before_index_date
from phenokin.records.event_rows import assign_patient_batches, group_indices_by_batch
from phenokin.records.features.settings import repeat_features, validate_settings
from phenokin.similarity.sequence_builder import visit_sequences

_CELLS_PER_SCORED_PATIENT = 20  # A patient's row of loadings takes the memory of about this many.


def score_patients(
    model: Any,
    records: Records,
    cohort: Cohort | None = None,
    *,
    date: str | datetime.date | None = None,
) -> pd.DataFrame:
    """Apply a fitted model to records, with features made as they were in training.

    The groupings, window, hidden codes and inferred indications come from the model.

    Parameters
    ----------
    model : fitted Limestone, PatientIndex, PhenotypeSpace, network or baseline
    records : Records
    cohort : Cohort, optional
        Whom to score, and at which dates. By default a ``select_cohort`` is repeated on
        ``records``. After any other cohort, everyone is scored: at the patients table's index_date
        if it has one, and otherwise on the day after the last record.
    date : str or date, optional
        Score with the records before this date, such as "2025-01-01". It excludes ``cohort``.

    Returns
    -------
    DataFrame
        By patient_id. A classifier gives prediction and probability_CLASS for each class, and any
        other model the columns of its ``transform``. ``has_records`` is False for a patient with
        nothing in the window. A PatientIndex, which also reads age and sex, has no such column.

    Examples
    --------
    >>> import phenokin as pk
    >>> orders = {"patient_id": ["a", "b"], "drug": ["metformin", "albuterol"]}
    >>> records = pk.Records(medications=pd.DataFrame(orders | {"diagnosis": ["E11", "J45"]}))
    >>> model = pk.Limestone(2, random_state=0).fit(pk.count_tensor(records))
    >>> score_patients(model, records).drop(columns="has_records").sum(axis=1).round().to_dict()
    {'a': 1.0, 'b': 1.0}
    """
    _validate_arguments(model, records, cohort, date)
    settings = model.feature_settings_
    validate_settings(settings)
    if cohort is None:
        cohort = _repeat_cohort(settings["cohort"], records, date)
    else:
        cohort = _apply_training_window(settings["cohort"], cohort)
    if type(model).__name__ == "PatientIndex":  # It reads records itself.
        return model.transform(records, cohort)
    if settings["function"] == "visit_sequences":
        features: Any = repeat_features(visit_sequences, settings, records, cohort)
        scores, has_records = _apply_model(model, features), features.n_visits > 0
    else:
        features = _count_orders(model, records, cohort)
        sizes = np.diff(features.matrix.indptr) + sum(
            np.diff(part.matrix.indptr) for part in features.coupled.values()
        )
        # Aligning once gives one warning, and one check of the encoding, for all batches.
        features = prepare_tensor(features, getattr(model, "limestone", model).axes_)
        scores, has_records = _apply_model_in_batches(model, features, sizes), sizes > 0
    patient_ids = features.patient_ids.rename("patient_id")
    return scores.set_axis(patient_ids).assign(has_records=has_records)


def _apply_model(model: Any, features: Any) -> pd.DataFrame:
    if not len(getattr(model, "classes_", ())):
        return pd.DataFrame(model.transform(features), columns=model.get_feature_names_out())
    probabilities = model.predict_proba(features)
    scores = pd.DataFrame(probabilities, columns=[f"probability_{c}" for c in model.classes_])
    scores.insert(0, "prediction", model.classes_[probabilities.argmax(axis=1)])
    return scores


def _apply_model_in_batches(
    model: Any, tensor: CountTensor, cell_counts: np.ndarray
) -> pd.DataFrame:
    """Return `_apply_model`, which treats each patient separately, with little working memory."""
    columns: dict[str, np.ndarray] = {}
    batches = assign_patient_batches(cell_counts + _CELLS_PER_SCORED_PATIENT)
    for rows in group_indices_by_batch(batches).values():
        for name, values in _apply_model(model, tensor[rows]).items():
            array = values.to_numpy()
            columns.setdefault(str(name), np.empty(len(tensor), array.dtype))[rows] = array
    return pd.DataFrame(columns, copy=False)


def _validate_arguments(model: Any, records: object, cohort: object, date: object) -> None:
    try:
        check_is_fitted(model)
    except NotFittedError:
        raise InputError(f"This {type(model).__name__} is not fitted.") from None
    except TypeError:
        raise InputError(f"model must be a fitted model, not a {type(model).__name__}.") from None
    if not hasattr(model, "feature_settings_"):
        raise InputError(f"A {type(model).__name__} does not score patients.")
    if not isinstance(records, Records):
        raise InputError(f"records must come from pk.read, not be a {type(records).__name__}.")
    if not isinstance(cohort, Cohort | None):
        raise InputError(f"cohort must be a Cohort or None, not a {type(cohort).__name__}.")
    if cohort is not None and date is not None:
        raise InputError("Pass cohort or date, not both: a cohort has its own dates.")


def _count_orders(model: Any, records: Records, cohort: Cohort | None) -> CountTensor:
    """Return the tensor to score, which is empty if no patient has an order in the window."""
    arguments = model.feature_settings_["arguments"]
    if arguments["pairing"] != "none" and not records.n_medications:
        raise InputError("The model was fitted on medication orders, and the records have none.")
    try:
        tensor = rebuild_tensor(model.feature_settings_, records, cohort)
    except EmptyCohortError:
        if arguments["coupled"]:  # The patients may have rows in the other sources.
            raise
        ids = records.patient_ids if cohort is None else cohort.labels.index
        axes = getattr(model, "limestone", model).axes_
        return CountTensor(sparse.coo_array((len(ids), *map(len, axes.values()))), ids, axes)
    if arguments["indications"] is None and tensor.indications is not None:
        warnings.warn(
            "The training orders were all linked, so the indications of unlinked orders were "
            "learned from these records, and depend on their patients. To keep indications with "
            "the model, fit it on count_tensor(..., indications=IndicationModel().fit(...)).",
            stacklevel=3,
        )
    return tensor


def _apply_training_window(design: dict[str, Any] | None, cohort: Cohort) -> Cohort:
    """Give a dated cohort with no window of its own one as long as the training cohort's."""
    if design is None or design["window"] is None or cohort.window is not None:
        return cohort
    return replace(cohort, window=move_before_index_date(design["window"]))


def _repeat_cohort(
    design: dict[str, Any] | None, records: Records, date: str | datetime.date | None
) -> Cohort | None:
    """Return the patients of `records` to score, under the training cohort's `design`."""
    if design is None:
        # Training used all dates, so `window_days` must not shorten the history before `date`.
        return None if date is None else replace(cohort_at(records, date), window=(None, -1))
    undated = pd.Series(pd.NaT, records.patient_ids)
    everyone = Cohort(
        pd.Series(float("nan"), records.patient_ids),
        undated,
        codes=design["codes"],
        washout_days=design["washout_days"],
        window=design["window"],
    )
    if design["selection"] is not None:
        selected = select_cohort(records, **design["selection"])
        if date is None:
            return selected
        stop_date = cohort_at(records, date).index_dates.iloc[0]
        ids = selected.labels.index[selected.index_dates < stop_date]
        if ids.empty:
            raise InputError(f"No patient meets the model's cohort definition before {date}.")
        labels, index_dates = selected.labels[ids], selected.index_dates[ids]
        stop_text = stop_date.date().isoformat()
        return replace(selected, labels=labels, index_dates=index_dates, stop_date=stop_text)
    if not design["has_index_dates"]:
        like = replace(everyone, window=(None, -1))
        return everyone if date is None else cohort_at(records, date, like=like)
    if date is None and "index_date" not in records.patients and records.has_dates:
        date = _find_last_date(records) + datetime.timedelta(days=1)
    return cohort_at(records, date, like=everyone)


def _find_last_date(records: Records) -> datetime.date:
    days = records.diagnosis_rows.last_day, records.order_rows.last_day
    return datetime.date(1970, 1, 1) + datetime.timedelta(max(d for d in days if d is not None))
