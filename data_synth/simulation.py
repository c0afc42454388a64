"""The public interface: `simulate` and its result, `HealthSystem`."""

import difflib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from data_synth.block import simulate_block
from data_synth.csv_writer import write_tables
from data_synth.dataframes import TableBuilder
from data_synth.observation import EVENT_TABLES, ExitReason
from data_synth.planted_parameters import PlantedParameters, load_planted_parameters
from data_synth.population import CLINIC_WEIGHTS, DiseaseCourse, HeartFailureCourse
from data_synth.procedures_and_labs import build_coupled_truth, load_planted_rates
from data_synth.truth_tables import build_definition_tables

FULL_SIZE = 54_000
MAX_PATIENTS = 5_000_000
BLOCK_SIZE = 5_000  # patients per block; bounds working memory and improves cache locality
CODE_SYSTEM = "ICD9CM"
RECORD_TABLES = ("patients", *EVENT_TABLES, "observation_periods")


@dataclass(frozen=True, repr=False)
class HealthSystem:
    """Simulated records and their ground truth.

    Attributes
    ----------
    tables : dict of DataFrame
        The plain layout: patients, diagnoses, medications, code_names and groups. With
        ``incomplete_observation``, also observation_periods. With ``procedures_and_labs``,
        also procedures and labs.
    truth : dict of DataFrame
        The definitions (phenotypes, risks and signs) and the per-patient truth (memberships,
        outcomes and episodes). With ``procedures_and_labs``, also their definitions (coupled).
    """

    tables: dict[str, pd.DataFrame]
    truth: dict[str, pd.DataFrame]

    def __repr__(self) -> str:
        names = ["patients", "diagnoses", "medications"]
        sizes = (f"{len(self.tables[name]):,} {name}" for name in names)
        return f"HealthSystem({', '.join(sizes)})"

    def write(self, folder: str | PathLike[str]) -> None:
        """Write the tables as CSV files, with the truth under ``truth/``.

        Parameters
        ----------
        folder : path
            A new or empty directory. A failed write leaves no files in it.

        Raises
        ------
        FileExistsError
            If ``folder`` exists and is not an empty directory.
        """
        truth = {f"truth/{name}": table for name, table in self.truth.items()}
        write_tables(self.tables | truth, Path(folder))


def simulate(
    n_patients: int | None = None,
    seed: int = 0,
    order_signal: float = 1.0,
    without_phenotypes: Iterable[str] = (),
    incomplete_observation: bool = False,
    procedures_and_labs: bool = False,
) -> HealthSystem:
    """Simulate seven years of visits and drug orders, with known phenotypes and early signs.

    The clinical content is model-written and not clinically validated.

    Parameters
    ----------
    n_patients : int, optional
        From 1 to 5,000,000; a million need about 3 GB of memory. The default, ``FULL_SIZE``,
        gives cohorts of the papers' sizes.
    seed : int
        The same arguments always give the same tables.
    order_signal : float
        The probability, from 0 to 1, that an early-sign episode occupies consecutive visits in
        its disease-specific order. It permutes visits and changes no patient's code counts.
    without_phenotypes : iterable of str
        Names of planted phenotypes to omit, for example to simulate a different case mix.
    incomplete_observation : bool
        Observe each patient only from enrolment until loss to follow-up, death or the end of the
        simulation. A disease that began before enrolment is coded from the first observed visit.
        Adds the table ``observation_periods`` and the column ``death_date`` of ``patients``.
    procedures_and_labs : bool
        Add the tables ``procedures`` and ``labs``. The other tables stay the same.

    Returns
    -------
    HealthSystem

    Raises
    ------
    ValueError
        If an argument is out of range or names no planted phenotype.

    Examples
    --------
    >>> system = simulate(200, without_phenotypes=["Gout"])
    >>> list(system.tables["medications"])
    ['patient_id', 'date', 'drug', 'diagnosis', 'visit_id']
    >>> system.truth["phenotypes"]["phenotype"].nunique()
    49
    """
    n_patients = FULL_SIZE if n_patients is None else n_patients
    flags = {
        "incomplete_observation": incomplete_observation,
        "procedures_and_labs": procedures_and_labs,
    }
    _validate_arguments(n_patients, seed, order_signal, flags)
    parameters = load_planted_parameters()
    phenotype_mask = _build_phenotype_mask(parameters.phenotypes.index, without_phenotypes)

    builders: dict[str, TableBuilder] = defaultdict(TableBuilder)
    first_visit_id = 1
    for first_patient in range(0, n_patients, BLOCK_SIZE):
        rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=[first_patient]))
        block_size = min(BLOCK_SIZE, n_patients - first_patient)
        block, n_visits = simulate_block(
            rng, parameters, block_size, order_signal, phenotype_mask, **flags
        )
        for name, columns in block.items():
            # Not in place: several tables of a block share one patient_id array.
            columns["patient_id"] = columns["patient_id"] + first_patient
            if "visit_id" in columns:
                columns["visit_id"] += first_visit_id
            builders[name].append(columns)
        first_visit_id += n_visits

    dtypes = _build_categorical_dtypes(parameters, n_patients)
    frames = {name: builder.to_frame(dtypes) for name, builder in builders.items()}
    tables = {name: frames.pop(name) for name in RECORD_TABLES if name in frames}
    system_codes = np.zeros(len(tables["diagnoses"]), np.int8)
    tables["diagnoses"]["system"] = pd.Categorical.from_codes(system_codes, [CODE_SYSTEM])
    if procedures_and_labs:
        tables["procedures"] = tables["procedures"].rename(columns={"procedure": "code"})
        tables["labs"] = labs = tables["labs"].rename(columns={"lab": "code"})
        labs["unit"] = pd.Categorical(load_planted_rates().ranges["unit"])[labs["code"].cat.codes]
        frames["coupled"] = build_coupled_truth(phenotype_mask)
    return HealthSystem(
        tables=tables | _build_lookup_tables(parameters),
        truth=build_definition_tables(parameters, phenotype_mask) | frames,
    )


def _validate_arguments(
    n_patients: int, seed: int, order_signal: float, flags: dict[str, bool]
) -> None:
    if not (isinstance(n_patients, Integral) and 1 <= n_patients <= MAX_PATIENTS):
        raise ValueError(
            f"n_patients must be an integer from 1 to {MAX_PATIENTS:,}; got {n_patients!r}"
        )
    if not (isinstance(seed, Integral) and seed >= 0):
        raise ValueError(f"seed must be a non-negative integer; got {seed!r}")
    if not (isinstance(order_signal, Real) and 0 <= order_signal <= 1):
        raise ValueError(f"order_signal must be a number from 0 to 1; got {order_signal!r}")
    for name, value in flags.items():
        if value not in (True, False):
            raise ValueError(f"{name} must be True or False; got {value!r}")


def _build_phenotype_mask(phenotype_names: pd.Index, without_phenotypes: Iterable[str]) -> NDArray:
    """Return a boolean array of shape (n_phenotypes,) that is false for `without_phenotypes`."""
    excluded = (
        [without_phenotypes] if isinstance(without_phenotypes, str) else list(without_phenotypes)
    )
    for name in excluded:
        if name not in phenotype_names:
            (closest,) = difflib.get_close_matches(str(name), list(phenotype_names), n=1, cutoff=0)
            raise ValueError(
                f"without_phenotypes: unknown phenotype {name!r}; the closest name is {closest!r}"
            )
    return ~phenotype_names.isin(excluded)


def _build_categorical_dtypes(
    parameters: PlantedParameters, n_patients: int
) -> dict[str, pd.CategoricalDtype]:
    """Return the categories of each integer-encoded column, by column name."""
    categories: dict[str, Sequence[str]] = {
        "patient_id": [f"P{number:07}" for number in range(1, n_patients + 1)],
        "sex": ["F", "M"],
        "clinic": [f"Clinic {number + 1}" for number in range(len(CLINIC_WEIGHTS))],
        "setting": ["outpatient", "inpatient"],
        "code": parameters.codes.index.rename(None),
        "diagnosis": parameters.codes.index.rename(None),
        "drug": parameters.drugs.index,
        "phenotype": parameters.phenotypes.index,
        "procedure": load_planted_rates().procedures.columns,
        "lab": load_planted_rates().ranges.index,
        "pattern": list(parameters.patterns),
        "disease": parameters.diseases.index,
        "second_disease": parameters.diseases.index,
        "course": [course.name.lower() for course in DiseaseCourse],
        "heart_failure": [course.name.lower() for course in HeartFailureCourse],
        "exit_reason": [reason.name.lower() for reason in ExitReason],
    }
    return {column: pd.CategoricalDtype(values) for column, values in categories.items()}


def _build_lookup_tables(parameters: PlantedParameters) -> dict[str, pd.DataFrame]:
    """Return the tables code_names and groups."""
    codes = parameters.codes.reset_index().assign(kind="diagnosis", system=CODE_SYSTEM)
    drugs = parameters.drugs.rename_axis("code").reset_index(name="group").assign(kind="drug")
    return {
        "code_names": codes[["code", "name", "system"]],
        "groups": pd.concat([codes[["kind", "code", "group", "system"]], drugs], ignore_index=True),
    }
