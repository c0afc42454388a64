"""`IndicationModel`: which diagnosis each drug is ordered for."""

import warnings
from collections.abc import Iterable
from copy import copy
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator, clone
from sklearn.utils.validation import check_is_fitted

from phenokin._utils.constraints import number, validate_arguments
from phenokin._utils.small_counts import MIN_REPORTABLE_COUNT, round_counts
from phenokin.errors import InputError
from phenokin.phenotyping.tensors.assembly import TensorAssembler
from phenokin.phenotyping.tensors.count_tensor import CountTensor
from phenokin.phenotyping.tensors.drug_table import build_drug_table
from phenokin.phenotyping.tensors.indications import em, kernels, screening
from phenokin.phenotyping.tensors.indications.batches import EvidenceBatches, read_evidence
from phenokin.phenotyping.tensors.indications.candidates import Candidates, build_candidates
from phenokin.phenotyping.tensors.indications.evidence import Evidence
from phenokin.phenotyping.tensors.indications.tensor import InferredTensor
from phenokin.records import Cohort, EmptyCohortError, Records
from phenokin.records.features.observation_window import build_observation_window
from phenokin.records.grouping import DiagnosisGrouping, DrugGrouping
from phenokin.records.io.database import translate_memory_errors

LINKED_DESCRIPTION = "each order with the diagnosis that it is linked to"
_INFERRED_DESCRIPTION = (
    "split among the diagnoses of the same visit and earlier ones, by inferred indication"
)
_CONSTRAINTS = {"min_ratio": number(ge=0, le=1)}
_MIN_STORED_COUNT = 1e-3


class IndicationModel(BaseEstimator):
    """Learn which diagnosis each drug is ordered for, from co-occurrence and any links.

    At a visit, or on a day with orders, the number of orders of a drug is Poisson. Its mean is a
    background rate plus a rate for each candidate diagnosis: those of the visit, and earlier ones
    with a weight that falls with time. Expectation maximization fits the rates and the weights.
    A rate is smoothed toward those of the drug's class and of the diagnosis's CCS group. The fit
    is deterministic. Above 10 million diagnoses and orders, it uses a fixed random sample of the
    patients with about that many, and only ``indications_`` counts all patients.

    Parameters
    ----------
    min_ratio : float
        An order is split among the candidates that are at least this fraction as probable as its
        best one, and their shares sum to one. At 0 the shares are the calibrated probabilities.

    Attributes
    ----------
    indications_ : DataFrame
        By drug, most ordered first: drug, diagnosis (codes of the tensor's axes), order_count,
        probability (the diagnosis's share of the drug's counted orders), patient_count, drug_name
        and diagnosis_name.
    decay_ : DataFrame
        The weight of a diagnosis by the days since it was last coded, for an order whose visit has
        diagnoses (at_visit) and for one that has none (no_visit).
    ingredients_ : DataFrame
        By ingredient: drug_class, order_count, patient_count, and background_count and
        background_patient_count, for the orders that no diagnosis explains.
    diagnoses_ : DataFrame
        By code: parent, patient_count, and exposure, its weighted number of visits.
    pairs_ : DataFrame
        The columns ingredient, diagnosis, order_count and patient_count, before pruning.
    slot_weights_ : ndarray
    background_exposure_ : float
    hidden_codes_ : tuple of str
        The codes that the training cohort hid.
    has_index_dates_ : bool
        Whether the training cohort had index dates.
    unrelated_ingredients_ : list of str or None
        Those that treat no hidden code; None if no training order followed such a code.
    source_digest_ : str or None
        A hash that recognizes the training records. None in a masked copy.

    Examples
    --------
    >>> visits = [("I10", "lisinopril"), ("E11.9", "metformin"), ("I10 E11.9", "metformin")] * 20
    >>> rows = pd.DataFrame(visits, columns=["code", "drug"]).reset_index(names="patient_id")
    >>> diagnoses = rows.assign(code=rows["code"].str.split()).explode("code")
    >>> model = IndicationModel().fit(Records(diagnoses, rows))
    >>> model.indications_[["drug", "diagnosis", "order_count", "probability"]]
             drug diagnosis  order_count  probability
    0   Metformin    CCS 49         40.0          1.0
    1  Lisinopril    CCS 98         20.0          1.0
    """

    source_digest_: str | None

    def __init__(self, min_ratio: float = 0.25) -> None:
        self.min_ratio = min_ratio

    @translate_memory_errors("IndicationModel.fit")
    def fit(
        self,
        records: Records | CountTensor,
        cohort: Any = None,
        *,
        window_days: int | None = 730,
        group_diagnoses: DiagnosisGrouping = "auto",
        group_drugs: DrugGrouping = "auto",
        keep_routine: bool = False,
    ) -> Self:
        """Fit the rates to records, or to the patients of a tensor whose orders were inferred.

        Parameters
        ----------
        records : Records or CountTensor
            A tensor brings its own window and groups, and the other arguments are ignored.
        cohort : Cohort, optional
            Whose rows to learn from, and up to when. Without one: everyone, at all dates.
        window_days, group_diagnoses, group_drugs, keep_routine
            As in `count_tensor`.
        """
        caller = "IndicationModel.fit"
        if isinstance(records, CountTensor):
            self._fit_evidence(_get_evidence(records))
            return self
        if not isinstance(records, Records) or not isinstance(cohort, Cohort | None):
            raise InputError(
                f"`{caller}` takes Records and an optional Cohort, or a CountTensor, not "
                f"{type(records).__name__} and {type(cohort).__name__}."
            )
        if not records.n_medications:
            raise EmptyCohortError("The records have no medications, so they have no indications.")
        diagnoses = records.build_diagnosis_grouping(group_diagnoses, f"{caller}: group_diagnoses")
        grouping = records.build_drug_grouping(group_drugs, f"{caller}: group_drugs")
        drugs = build_drug_table(records, grouping, (), keep_routine)
        window = build_observation_window(
            records, cohort, window_days, diagnoses.group_indices, caller
        )
        self._fit_evidence(read_evidence(window, cohort, diagnoses, drugs))
        return self

    def transform(self, tensor: CountTensor) -> CountTensor:
        """Split the unlinked orders of a result of `count_tensor` again, with this model.

        For records, call ``count_tensor(records, indications=model)``.
        """
        check_is_fitted(self)
        result = self._apply(_get_evidence(tensor))
        assert isinstance(tensor, InferredTensor)
        result.evidence = tensor.evidence
        if not np.array_equal(tensor.evidence_rows, result.evidence_rows):
            result = result[tensor.evidence_rows]
        if tensor.settings is not None:
            arguments = tensor.settings["arguments"] | {"indications": self}
            result.settings = tensor.settings | {"arguments": arguments}
        return result.with_coupled(tensor.coupled)

    @property
    def decay_(self) -> pd.DataFrame:
        limits = kernels.LAG_LIMITS
        lags = [f"up to {limit}" for limit in limits] + [f"over {limits[-1]}"]
        weights = self.slot_weights_[1 : kernels.BACKGROUND_SLOT].reshape(2, -1).T
        return pd.DataFrame(weights, pd.Index(lags, name="days"), ["at_visit", "no_visit"])

    def mask(self) -> Self:
        """Return a copy that may be shared: nothing in it rests on under 11 patients.

        Counts are rounded to five. A withheld ingredient or pair is then treated as unseen.
        """
        check_is_fitted(self)
        masked = copy(self)
        masked.ingredients_ = ingredients = _mask_table(self.ingredients_)
        ingredients["background_count"] *= ingredients["background_patient_count"] > 0
        masked.diagnoses_ = _mask_table(self.diagnoses_)
        pairs, indications = _mask_table(self.pairs_), _mask_table(self.indications_)
        masked.pairs_ = pairs[pairs["order_count"] > 0].reset_index(drop=True)
        masked.indications_ = _rank_indications(indications[indications["order_count"] > 0])
        masked.slot_weights_ = np.exp(np.log(self.slot_weights_).round(1))
        masked.background_exposure_ = float(np.nan_to_num(round_counts(self.background_exposure_)))
        if self.unrelated_ingredients_ is not None:
            shared = masked.ingredients_.index.intersection(self.unrelated_ingredients_)
            masked.unrelated_ingredients_ = shared.tolist()
        masked.source_digest_ = None
        return masked

    def _fit_evidence(self, evidence: EvidenceBatches) -> InferredTensor:
        """Fit, and return the tensor of the same evidence."""
        validate_arguments(self.get_params(), _CONSTRAINTS, "IndicationModel")
        header, sample = evidence.header, evidence.load_sample()
        self.hidden_codes_, self.source_digest_ = header.hidden_codes, header.source_digest
        self.has_index_dates_ = header.has_index_dates
        self.unrelated_ingredients_ = unrelated = screening.find_unrelated_ingredients(sample)
        sample, candidates = _prepare_orders(sample, unrelated)
        statistics, pair_patients, self.slot_weights_ = em.fit_rates(
            candidates, pd.factorize(header.drugs.ingredients)[0], em.index_parents(header.parents)
        )
        self._store_statistics(sample, candidates, statistics, pair_patients)
        if evidence.sample_fraction == 1:
            tensor = self._build_tensor(evidence, [(sample, candidates)])
        else:
            del sample, candidates
            tensor = self._build_tensor(evidence, (_prepare_orders(e, unrelated) for e in evidence))
        self.indications_ = _list_indications(tensor)
        return tensor

    def _apply(self, evidence: EvidenceBatches) -> InferredTensor:
        """Return the tensor of `evidence` under the fitted rates."""
        validate_arguments(self.get_params(), _CONSTRAINTS, "IndicationModel")
        unrelated, hidden_codes = self.unrelated_ingredients_, evidence.header.hidden_codes
        if hidden_codes and (unrelated is None or self.hidden_codes_ != hidden_codes):
            unrelated = screening.find_unrelated_ingredients(evidence.load_sample())
        return self._build_tensor(evidence, (_prepare_orders(e, unrelated) for e in evidence))

    def _store_statistics(
        self,
        evidence: Evidence,
        candidates: Candidates,
        statistics: em.Statistics,
        pair_patients: np.ndarray,
    ) -> None:
        """Keep the statistics by name, for the codes that the training patients have."""
        ingredients, diagnoses = evidence.drugs.ingredients, evidence.parents
        rows = evidence.diagnosis_rows
        patients_by_diagnosis = sparse.csr_array(
            (
                np.ones(len(rows["day"]), bool),
                (evidence.contexts["patient"][rows["context"]], rows["diagnosis"]),
            ),
            shape=(len(evidence.patient_ids), len(diagnoses)),
        )
        self.diagnoses_ = diagnoses.to_frame("parent").assign(
            patient_count=patients_by_diagnosis.count_nonzero(axis=0),
            exposure=statistics.exposure[: len(diagnoses)],
        )[lambda table: table["exposure"] > 0]
        self.background_exposure_ = float(statistics.exposure[-1])
        k, j = candidates.pair_ingredients, candidates.pairs[1]
        counts = em.get_entries(statistics.counts, k, j)
        is_background = j > evidence.hidden_index
        self.ingredients_ = ingredients.to_frame("drug_class").assign(
            order_count=statistics.order_counts,
            patient_count=statistics.patient_counts,
            background_count=np.bincount(k, counts * is_background, len(ingredients)),
            background_patient_count=np.bincount(
                k, pair_patients * is_background, len(ingredients)
            ),
        )[statistics.order_counts > 0]
        is_stored = ~is_background & (counts >= _MIN_STORED_COUNT)
        self.pairs_ = pd.DataFrame(
            {
                "ingredient": ingredients.index[k[is_stored]],
                "diagnosis": diagnoses.index[j[is_stored]],
                "order_count": counts[is_stored],
                "patient_count": pair_patients[is_stored],
            }
        ).sort_values(["ingredient", "diagnosis"], ignore_index=True)

    def _load_statistics(self, evidence: Evidence) -> tuple[em.Statistics, np.ndarray]:
        """Return the statistics on the codes of `evidence` and then the model's other codes.

        Also return the column of each of the evidence's candidates.
        """
        ingredients = _append_rows(
            evidence.drugs.ingredients.to_frame("drug_class"), self.ingredients_
        )
        diagnoses = _append_rows(evidence.parents.to_frame("parent"), self.diagnoses_)
        size = len(diagnoses) + 2
        rows = ingredients.index.get_indexer(self.pairs_["ingredient"])
        columns = diagnoses.index.get_indexer(self.pairs_["diagnosis"])
        counts = sparse.coo_array(
            (self.pairs_["order_count"], (rows, columns)), shape=(len(ingredients), size - 1)
        )
        background = sparse.coo_array(ingredients[["background_count"]].to_numpy(float))
        statistics = em.Statistics(
            sparse.hstack([counts, background], format="csr"),
            np.append(diagnoses["exposure"], [0, self.background_exposure_]),
            ingredients["order_count"].to_numpy(float),
            ingredients["patient_count"].to_numpy(float),
            pd.factorize(ingredients["drug_class"])[0],
            em.index_parents(diagnoses["parent"]),
        )
        return statistics, np.append(np.arange(evidence.hidden_index), [size - 2, size - 1])

    def _build_tensor(
        self, evidence: EvidenceBatches, batches: Iterable[tuple[Evidence, Candidates]]
    ) -> InferredTensor:
        """Return the tensor of `evidence`, given the result of `_prepare_orders` for each batch."""
        header = evidence.header
        statistics, columns = self._load_statistics(header)
        grouping = header.drugs.grouping
        axes = {"diagnosis": header.diagnoses.axis, "medication": grouping.axis}
        assembler = TensorAssembler(header.patient_ids, axes)
        visible_count = linked_count = counted = 0
        for visible, candidates in batches:
            orders = visible.orders
            split, diagnoses, shares = self._split_orders(candidates, statistics, columns)
            linked = np.flatnonzero(orders["link"] >= 0)
            indices = np.append(linked, candidates.order_indices[split])
            assembler.add_cells(
                visible.contexts["patient"][orders["context"][indices]],
                [
                    np.append(orders["link"][linked], diagnoses),
                    grouping.group_indices[orders["drug"][indices]],
                ],
                np.append(np.ones(len(linked)), shares),
            )
            visible_count += len(orders["link"])
            linked_count += len(linked)
            counted += len(linked) + round(shares.sum())
        subject = f"{LINKED_DESCRIPTION}; other orders" if linked_count else "each order"
        tensor = assembler.build_tensor(
            InferredTensor,
            pairing=f"{subject} {_INFERRED_DESCRIPTION}",
            orders_left_out=evidence.order_count - counted,
            indications=self,
        )
        tensor.orders_unexplained = visible_count - counted
        tensor.evidence, tensor.evidence_rows = evidence, np.arange(len(tensor))
        return tensor

    def _split_orders(
        self, candidates: Candidates, statistics: em.Statistics, columns: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        rates = em.compute_rates(
            statistics, candidates.pair_ingredients, columns[candidates.pairs[1]]
        )
        return kernels.split_orders(
            candidates.orders,
            candidates.by_context,
            candidates.pairs,
            rates**em.SHARE_EXPONENT,
            self.slot_weights_**em.SHARE_EXPONENT,
            len(candidates.exposure),
            float(self.min_ratio),
            em.MAX_BACKGROUND_ODDS,
        )


def _prepare_orders(evidence: Evidence, unrelated: list[str] | None) -> tuple[Evidence, Candidates]:
    """Return the evidence that reveals no hidden code, and the candidates of its orders."""
    visible = screening.withhold_hidden(evidence, unrelated)
    return visible, build_candidates(visible, ~visible.contexts["is_revealing"])


def infer_tensor(evidence: EvidenceBatches, model: IndicationModel | None) -> InferredTensor:
    """Return the tensor of `evidence` under `model`, of which a copy is fitted if it is not."""
    model = IndicationModel() if model is None else model
    if not hasattr(model, "indications_"):
        return clone(model)._fit_evidence(evidence)
    header = evidence.header
    saw_outcome = not set(model.hidden_codes_) >= set(header.hidden_codes) or (
        header.has_labels and header.has_index_dates and not model.has_index_dates_
    )
    if saw_outcome and model.source_digest_ == header.source_digest:
        warnings.warn(
            "`count_tensor: indications` was fitted on rows of these patients that the cohort "
            "hides, so its rates could reveal their outcomes. A copy is refitted on the cohort's "
            "window. Pass the cohort to `IndicationModel.fit` to keep your own fit.",
            stacklevel=4,
        )
        return clone(model)._fit_evidence(evidence)
    return model._apply(evidence)


def _get_evidence(tensor: CountTensor) -> EvidenceBatches:
    if not isinstance(tensor, InferredTensor):
        raise InputError(
            "IndicationModel needs a result of count_tensor in which orders were inferred, not a "
            f"{type(tensor).__name__} with no such orders. For records, call "
            "`count_tensor(records, indications=model)`."
        )
    return tensor.evidence.select_patients(tensor.evidence_rows)


def _append_rows(first: pd.DataFrame, fitted: pd.DataFrame) -> pd.DataFrame:
    """Return `fitted` with the index of `first` leading. A new row has zero counts."""
    index = first.index.append(fitted.index.difference(first.index))
    [column] = first.columns
    table = fitted.drop(columns=column).reindex(index, fill_value=0)
    return table.assign(**{column: fitted[column].combine_first(first[column])})


def _list_indications(tensor: CountTensor) -> pd.DataFrame:
    diagnoses, drugs = (
        names.iloc[indices]
        for names, indices in zip(tensor.axes.values(), tensor.combinations.T, strict=True)
    )
    table = {
        "drug": drugs.index,
        "diagnosis": diagnoses.index,
        "order_count": tensor.matrix.sum(axis=0).astype(float),
        "probability": np.nan,
        "patient_count": tensor._count_patients_by_combination(),
        "drug_name": drugs.array,
        "diagnosis_name": diagnoses.array,
    }
    return _rank_indications(pd.DataFrame(table))


def _rank_indications(table: pd.DataFrame) -> pd.DataFrame:
    totals = table.groupby("drug")["order_count"].transform("sum")
    table = table.assign(probability=table["order_count"] / totals, total=totals.round(6))
    table = table.sort_values(
        ["total", "drug", "order_count"], ascending=[False, True, False], ignore_index=True
    )
    return table.drop(columns="total")


def _mask_table(table: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of enough patients, with rounded counts. A small count becomes zero."""
    table = table[table["patient_count"] >= MIN_REPORTABLE_COUNT]
    columns = table.select_dtypes("number").columns
    return table.assign(**{name: np.nan_to_num(round_counts(table[name])) for name in columns})
