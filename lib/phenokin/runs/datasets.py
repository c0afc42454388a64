"""Build and cache the records, cohorts, tensors and visits of a data source under a study."""

from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import joblib
import numpy as np
import pandas as pd

import data_synth
from phenokin.errors import InputError
from phenokin.phenotyping.description.outcomes import Outcome, measure_outcomes
from phenokin.phenotyping.tensors.builder import count_tensor
from phenokin.phenotyping.tensors.count_tensor import CountTensor
from phenokin.records import (
    Cohort,
    EmptyCohortError,
    Records,
    case_control,
    describe_cohort,
    disease_cohorts,
    read,
    select_cohort,
)
from phenokin.records.cohorts.base import PAPER_DESIGN
from phenokin.records.layouts.registry import is_downloadable
from phenokin.runs import public_data
from phenokin.runs.cache import Cache, compute_files_fingerprint
from phenokin.runs.study import Study, read_study
from phenokin.similarity.sequence_builder import visit_sequences
from phenokin.similarity.sequences import VisitSequences

# With fewer patients in a group, splits leave too few to train on, test on or show.
MIN_GROUP_SIZE = 50
# With fewer cases than this, phenotypes are fitted on everyone.
MIN_CASES_FOR_CASE_TENSOR = 300
DATA_REQUIREMENTS = (
    *("records", "study", "tensor", "labelled tensor", "visits"),
    public_data.REQUIREMENT,
)


class Inputs:
    """One data source under one study.

    Attributes
    ----------
    fingerprint : str
        Changes with the data's files, the study, and the files that the study names.
    """

    simulated = False
    cohort_defaults: ClassVar[dict[str, Any]] = {}

    def __init__(self, source: str, study: Study, cache: Cache, version: object) -> None:
        self.source, self.study, self._cache = source, study, cache
        self.fingerprint = joblib.hash((source, study, version))

    @cached_property
    def records(self) -> Records:
        return self._get_cached("records", self._read_records)

    @property
    def description(self) -> str:
        """A description of the data that is safe to publish."""
        return f"records in the {self._metadata['layout']} layout"

    @property
    def n_rows(self) -> int:
        return self._metadata["n_diagnoses"] + self._metadata["n_medications"]

    @cached_property
    def case_control(self) -> Cohort | None:
        """Cases and controls, or None where the data has no cases."""
        return self._build_cohort(case_control)[0]

    @cached_property
    def disease_cohort(self) -> Cohort | None:
        """The similarity paper's cohorts, or None where the data has none."""
        return self._build_cohort(disease_cohorts)[0]

    @cached_property
    def study_cohort_builder(self) -> Callable[..., Cohort]:
        """The function that builds the study report's cohort.

        A study's ``select_cohort`` has priority over its ``case_control``. With neither, the
        default cases and controls are used unless they are too few, or the study names other
        outcomes; then ``select_cohort`` selects everyone.
        """
        if self.study["select_cohort"]:
            return select_cohort
        if self.study["case_control"]:
            return case_control
        if self.case_control is None or self.study["describe_phenotypes"].get("outcomes"):
            return select_cohort
        sizes = np.bincount(self._get_case_labels(), minlength=2)
        return case_control if sizes.min() >= MIN_GROUP_SIZE else select_cohort

    @cached_property
    def study_cohort(self) -> Cohort:
        """The study report's patients. Raises EmptyCohortError if the data has none."""
        cohort, reason = self._build_cohort(self.study_cohort_builder)
        if cohort is None:
            raise EmptyCohortError(str(reason))
        return cohort

    @cached_property
    def study_tensor(self) -> CountTensor:
        """The tensor of ``study_cohort``, whose rows it follows."""
        return self._get_cached("study tensor", lambda: self.build_tensor(self.study_cohort))

    @cached_property
    def cohort_tensor(self) -> CountTensor:
        """Cases and controls in their windows; rows follow ``case_control.labels``."""
        return self._get_cached("cohort tensor", lambda: self.build_tensor(self.case_control))

    @cached_property
    def phenotype_group(self) -> str:
        """The patients in ``tensor``: ``"selected patients"`` under a study's ``select_cohort``,
        and otherwise ``"cases"``, as in the paper, or ``"all patients"``.
        """
        if self.study["select_cohort"]:
            return "selected patients"
        if self.get_unmet_requirement("labelled tensor") or not self._metadata["has_dates"]:
            return "all patients"
        _, case_count = self._count_patients_with_orders()
        return "cases" if case_count >= MIN_CASES_FOR_CASE_TENSOR else "all patients"

    @cached_property
    def tensor(self) -> CountTensor:
        """The tensor of ``phenotype_group``."""
        if self.study["select_cohort"]:
            return self.study_tensor
        if self.phenotype_group == "cases":
            return self._select_tensor_by_label(1)
        return self._get_cached("whole tensor", lambda: self.build_tensor(None))

    @cached_property
    def control_tensor(self) -> CountTensor | None:
        """The controls' tensor, where ``tensor`` is the cases'."""
        return self._select_tensor_by_label(0) if self.phenotype_group == "cases" else None

    @cached_property
    def visits(self) -> VisitSequences:
        """Visits before the index date; rows follow ``disease_cohort.labels``."""
        settings = self.study["visit_sequences"]
        return self._get_cached(
            "visits", lambda: visit_sequences(self.records, self.disease_cohort, **settings)
        )

    @cached_property
    def disease_tensor(self) -> CountTensor | None:
        """The orders of the same patients and days as ``visits``; None where too few have any."""
        window: dict[str, Any] = {"window_days": self.study["visit_sequences"].get("window_days")}

        def build_tensor() -> CountTensor | None:
            settings = self.study["count_tensor"] | window
            try:
                tensor = count_tensor(self.records, self.disease_cohort, **settings)
            except EmptyCohortError:
                return None
            return tensor if len(tensor.occupied()[0]) >= MIN_GROUP_SIZE else None

        if not self._metadata["n_medications"]:
            return None
        return self._get_cached("disease tensor", build_tensor)

    def get_unmet_requirement(self, requirement: str) -> str | None:
        """Return why the data fails one of ``DATA_REQUIREMENTS``, or None. Safe to publish."""
        if requirement == public_data.REQUIREMENT:
            return None if public_data.find_public_directories() else public_data.MISSING_MESSAGE
        checks: dict[str, Callable[[], str | None]] = {
            "records": lambda: None,
            "study": self._get_study_error,
            "tensor": lambda: _get_size_error(self.tensor),
            "labelled tensor": self._get_labeled_tensor_error,
            "visits": self._get_visits_error,
        }

        def find_reason() -> str | None:
            try:
                return checks[requirement]()
            except EmptyCohortError as error:
                return error.reason

        return self._get_cached(f"unmet {requirement}", find_reason)

    def validate_supports_any_method(self) -> None:
        """Raise InputError if the data supports neither method or lacks a cohort of the study."""
        for builder in case_control, disease_cohorts:
            self._build_cohort(builder)
        tensor_error, visits_error = map(self.get_unmet_requirement, ("tensor", "visits"))
        if self.get_unmet_requirement("study") and tensor_error and visits_error:
            raise InputError(
                f"{self.source} supports neither method.\n"
                f"Phenotypes: {tensor_error}\nSimilarity: {visits_error}"
            )

    def describe_cohort(self, builder: Callable[..., Cohort]) -> pd.DataFrame:
        """Return the baseline table of ``builder``'s cohort, in its method's window."""
        cohort = self._build_cohort(builder)[0]
        assert cohort is not None
        section, default = (
            ("visit_sequences", None) if builder is disease_cohorts else ("count_tensor", 730)
        )
        window_days = self.study[section].get("window_days", default)
        return self._get_cached(
            f"baseline of {builder.__name__}",
            lambda: describe_cohort(self.records, cohort, window_days=window_days),
        )

    def get_cohort_error(self, builder: Callable[..., Cohort]) -> str | None:
        """Return why ``case_control`` or ``disease_cohorts`` found no cohort, or None."""
        return self._build_cohort(builder)[1]

    def build_tensor(self, cohort: Cohort | None) -> CountTensor:
        """Return the tensor of ``cohort`` under the study's settings."""
        return count_tensor(self.records, cohort, **self.study["count_tensor"])

    def measure_study_outcomes(self) -> dict[str, Outcome]:
        """Return the outcomes of ``study_cohort``. Raises InputError if the data lacks one."""
        settings = self.study["describe_phenotypes"]
        names = {"outcomes", "landmark_days", "follow_up_days"} & settings.keys()
        arguments = {name: settings[name] for name in names}
        return measure_outcomes(self.records, self.study_cohort, **arguments)

    def _get_study_error(self) -> str | None:
        if self.study["describe_phenotypes"]:
            self.measure_study_outcomes()  # A misspelled outcome fails before any chapter runs.
        return _get_size_error(self.study_tensor)

    def _get_labeled_tensor_error(self) -> str | None:
        if reason := self.get_cohort_error(case_control):
            return reason
        if self._count_patients_with_orders().min() < MIN_GROUP_SIZE:
            return f"Fewer than {MIN_GROUP_SIZE} cases, or controls, have counts in their window."
        return None

    def _get_visits_error(self) -> str | None:
        if not self._metadata["has_dates"]:
            return "It has no dates, and so no sequence of visits."
        if self.disease_cohort is None:
            return self.get_cohort_error(disease_cohorts)
        sizes = self.disease_cohort.labels.value_counts()
        if len(sizes) < 2 or sizes.min() < MIN_GROUP_SIZE:
            return (
                f"It takes two or more disease cohorts, each of {MIN_GROUP_SIZE} patients or more."
            )
        return None

    def _read_records(self) -> Records:
        return read(self.source, **self.study["read"])

    @cached_property
    def _metadata(self) -> dict[str, Any]:
        """The records' layout and sizes, cached apart so that reading them loads no table."""
        names = ("layout", "has_dates", "n_diagnoses", "n_medications")
        return self._get_cached(
            "contents", lambda: {name: getattr(self.records, name) for name in names}
        )

    def _build_cohort(self, builder: Callable[..., Cohort]) -> tuple[Cohort | None, str | None]:
        def build_cohort() -> tuple[Cohort | None, str | None]:
            settings = self.study[builder.__name__]
            defaults = {} if builder is select_cohort else self.cohort_defaults
            try:
                return builder(self.records, **defaults | settings), None
            except EmptyCohortError as error:
                # A cohort that the study configures must exist; a default cohort is optional.
                if settings:
                    raise InputError(f"{self.source}: {builder.__name__}: {error}") from None
                return None, error.reason

        return self._get_cached(builder.__name__, build_cohort)

    def _get_case_labels(self) -> np.ndarray:
        assert self.case_control is not None
        return self.case_control.labels.to_numpy(dtype=int)

    def _count_patients_with_orders(self) -> np.ndarray:
        """Return the numbers of controls and of cases that have a non-zero cell."""
        rows = np.unique(self.cohort_tensor.counts.coords[0])
        return np.bincount(self._get_case_labels()[rows], minlength=2)

    def _select_tensor_by_label(self, label: int) -> CountTensor:
        rows = np.flatnonzero(self._get_case_labels() == label)
        return self._get_cached(f"rows labelled {label}", lambda: self.cohort_tensor[rows])

    def _get_cached(self, name: str, compute: Callable[[], Any]) -> Any:
        return self._cache.get_or_compute((self.fingerprint, name), compute)


class Simulation(Inputs):
    """The built-in simulation, with its planted ground truth.

    The book reproduces the papers on it, so its cohorts are sampled as theirs were.
    """

    simulated = True
    cohort_defaults = PAPER_DESIGN

    def __init__(self, settings: dict[str, Any], cache: Cache, study: Study | None = None) -> None:
        study = study or read_study(None)
        if study["count_tensor"].get("coupled"):
            settings = settings | {"procedures_and_labs": True}
        super().__init__("synthetic", study, cache, (settings, _fingerprint_study_files(study)))
        self._settings = settings

    @property
    def description(self) -> str:
        return "the built-in simulation"

    @cached_property
    def truth(self) -> dict[str, pd.DataFrame]:
        return self._get_cached("truth", lambda: self._system.truth)

    def _read_records(self) -> Records:
        return Records(**self._system.tables)

    @cached_property
    def _system(self) -> data_synth.HealthSystem:
        return data_synth.simulate(**self._settings)


def get_simulation_size(parameters: Mapping[str, Any]) -> int:
    """Return ``n_patients``, or else the size that ``profile`` implies."""
    fraction = 1 if parameters["profile"] == "paper" else 0.25
    return parameters["n_patients"] or round(data_synth.FULL_SIZE * fraction)


def create_inputs(parameters: Mapping[str, Any], cache: Cache) -> Inputs:
    """Return the inputs for a chapter's ``data``, ``study``, ``profile`` and ``n_patients``."""
    source, study = parameters["data"], read_study(parameters["study"])
    if source == "synthetic":
        return Simulation({"n_patients": get_simulation_size(parameters)}, cache, study)
    if is_downloadable(source):
        return Inputs(source, study, cache, _fingerprint_study_files(study))
    path = Path(resolve_source(source))
    # `read: tables` is relative to the source's directory, and may name files outside it.
    directory = path if path.is_dir() else path.parent
    tables = [directory / file for file in (study["read"].get("tables") or {}).values()]
    files = [compute_files_fingerprint(file) for file in [path, *tables]]
    return Inputs(resolve_source(source), study, cache, (files, _fingerprint_study_files(study)))


def resolve_source(source: str) -> str:
    """Return a built-in source's name unchanged, and any other source as an absolute path."""
    is_name = source == "synthetic" or is_downloadable(source)
    return source if is_name else str(Path(source).expanduser().resolve())


def _get_size_error(tensor: CountTensor) -> str | None:
    if len(np.unique(tensor.counts.coords[0])) < MIN_GROUP_SIZE:
        return f"Fewer than {MIN_GROUP_SIZE} patients have counts in the tensor."
    return None


def _fingerprint_study_files(study: Study) -> list[str]:
    values = [value for section in study.values() for value in section.values()]
    return [compute_files_fingerprint(value) for value in values if isinstance(value, Path)]
