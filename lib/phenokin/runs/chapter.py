"""The interface that a notebook uses for its parameters, inputs, fits, outputs and checks."""

import difflib
import warnings
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from pandas.api.types import is_number
from sklearn.base import BaseEstimator, clone

from phenokin import storage
from phenokin.errors import InputError
from phenokin.records.layouts.registry import is_downloadable
from phenokin.report import display
from phenokin.report.masking import Mask
from phenokin.report.spreadsheet import write_csv, write_workbook
from phenokin.runs import public_data
from phenokin.runs.cache import Cache, ensure_private_directory
from phenokin.runs.chapter_registry import ChapterFile, find_chapter, parse_assignments
from phenokin.runs.datasets import Inputs, Simulation, create_inputs, get_simulation_size
from phenokin.runs.paths import SOURCE_DIRECTORY
from phenokin.runs.stored_results import read_stored_results
from phenokin.similarity.splits import TEST_FRACTION

# The `source` of a row of results that is not from a public data set.
SIMULATION, RECORDS = "simulation", "records"
_TYPO_SIMILARITY = 0.75  # One wrong letter in a name of four.


class Chapter:
    """Validate a chapter's parameters, and write the validated values back to ``namespace``.

    Parameters
    ----------
    name : str
        The chapter's file name, without its number.
    namespace : dict
        The notebook's ``globals()``.

    Attributes
    ----------
    name : str
    checked_figures : list of str
        The figures that ``check`` has received so far.
    inputs : Inputs
        The records that the chapter runs on, with their cohorts, tensors and visits.
    mask : Mask
        Hides small counts and rounds scores, unless the data is the built-in simulation.
    """

    def __init__(self, name: str, namespace: dict[str, Any]) -> None:
        self.name = name
        self.checked_figures: list[str] = []
        self._chapter_file = find_chapter(name)
        self._parameters = self._chapter_file.resolve_parameters(
            _get_parameter_overrides(self._chapter_file, namespace)
        )
        namespace.update(self._parameters)
        self._output_directory = Path(self._parameters["out"])
        self._cache = Cache.from_output_directory(self._output_directory)
        self.inputs: Inputs = create_inputs(self._parameters, self._cache)
        if reason := self.inputs.get_unmet_requirement(self._chapter_file.needs):
            raise InputError(f"The {name} chapter cannot run on this data. {reason}")
        self.mask = _create_mask(self.inputs, self._chapter_file.needs)
        display.apply_book_style()
        # Chapters stop at the paper's 80 iterations, and apply its filter of rare codes.
        for message in "Limestone solver cp-apr stopped", "Codes outside vocabulary_":
            warnings.filterwarnings("ignore", message)

    @cached_property
    def simulation(self) -> Simulation:
        """The simulation, regardless of ``data``: for planted truth and single-patient examples."""
        return self.make_simulation()

    def make_simulation(self, **settings: Any) -> Simulation:
        """Return the simulation with ``settings`` passed to ``data_synth.simulate``."""
        return Simulation(
            {"n_patients": get_simulation_size(self._parameters)} | settings, self._cache
        )

    def load_public_inputs(self, name: str, study: str | None = None) -> Inputs:
        """Return the public data set ``name``, under ``book/studies/<study>.yml`` if given."""
        study_path = study and SOURCE_DIRECTORY / "book" / "studies" / f"{study}.yml"
        directory = public_data.find_public_directories()[name]
        return create_inputs({"data": str(directory), "study": study_path}, self._cache)

    def fit[Estimator](self, estimator: Estimator, *data: Any, **options: Any) -> Estimator:
        """Return a fitted clone of ``estimator``. Chapters share the fit through the cache."""
        unfitted = clone(estimator)
        return self._cache.get_or_compute(
            (unfitted, data, options), lambda: unfitted.fit(*data, **options)
        )

    def read_stored_results(self, name: str) -> pd.DataFrame:
        """Read a table such as ``"benchmarks/limestone"``; its ``attrs`` hold its provenance.

        The chapter's header must list ``name`` under ``phenokin: stored_results``, so that a
        change to the table invalidates the chapter's earlier runs.
        """
        if name not in self._chapter_file.stored_results:
            raise InputError(
                f"{self._chapter_file.script_path.name} reads the stored result {name!r}. Add it "
                "to `phenokin: stored_results` in the script's header."
            )
        return read_stored_results(name)

    def glue(self, **values: float | str) -> None:
        """Pass values to the prose, with floats rounded by ``mask.round_scores``.

        Pass a count of patients as ``run.mask.count(n)``.
        """
        for name, value in values.items():
            if isinstance(value, float | np.floating):
                values[name] = float(self.mask.round_scores(value))
        display.glue_values(**values)

    def glue_unmasked(self, **values: float | str) -> None:
        """Pass the prose values that do not depend on the user's records, such as parameters."""
        display.glue_values(**values)

    def table(
        self,
        table: pd.DataFrame,
        caption: str = "",
        *,
        counts: Sequence[str] = (),
        shares: Mapping[str, float] | None = None,
        decimals: int = 3,
        folded: bool = False,
        unmasked: Sequence[str] | bool = False,
        anchor: str | None = None,
        download: bool = False,
    ) -> None:
        """Show a table, masked: floats are rounded by ``mask.round_scores``.

        ``counts`` names the columns that count patients, or their rows. ``shares`` maps a
        column that counts patients to the total of which it is shown as a share.
        A ``folded`` table opens with a click on its caption. ``unmasked`` names the columns that
        are not ratios of the user's patients, such as a paper's figures; True means all.
        ``anchor`` is an id for links, as in ``06_auc.ipynb#anchor``. With ``download``, the page
        offers the displayed values as ``anchor``.xlsx.
        """
        mask = Mask(active=False) if unmasked is True else self.mask
        formatted = table.copy()
        for column in counts:
            formatted[column] = [mask.count(count) for count in table[column]]
        for column, total in (shares or {}).items():
            formatted[column] = [mask.share(count, total) for count in table[column]]
        if mask.score_step is not None:
            exempt = () if isinstance(unmasked, bool) else unmasked
            formatted, caption = _round_floats(formatted, caption, mask, decimals, exempt)
        display.show_table(
            formatted,
            caption,
            decimals,
            folded,
            anchor=anchor,
            download=download,
            numeric_columns=[
                name for name, column in table.items() if any(map(is_number, column.dropna()))
            ],
        )

    def figure(
        self, figure: Figure, caption: str, *, anchor: str | None = None, download: bool = False
    ) -> None:
        """Show a figure. Counts of patients in it come from ``run.mask.values``.

        ``anchor`` is an id for links. With ``download``, the page offers ``anchor``.svg. That file
        holds exact coordinates, so every plotted value must be masked.
        """
        display.show_figure(figure, caption, anchor=anchor, download=download)

    def show_note(self, text: str) -> None:
        """Show a computed sentence."""
        display.show_note(text)

    def check(self, what: str, value: float, *, expected: float, within: float) -> None:
        """At the default parameters, fail unless a headline figure is near its stored value."""
        self.checked_figures.append(what)
        defaults = self._chapter_file.resolve_parameters({"out": self._parameters["out"]})
        if self._parameters == defaults and not abs(value - expected) <= within:
            raise AssertionError(f"{what} is {value:.6g}; expected {expected} within {within}")

    def save(self, results: pd.DataFrame) -> None:
        """Write tidy results: exact to ``private/results``, and masked to ``results``.

        Parameters
        ----------
        results : DataFrame
            Label columns such as ``method``, then ``measure`` and ``value``. Two are optional.
            ``source`` is ``"simulation"`` or a public data set's name for rows that are not from
            the chapter's data; simulation rows are not rounded. ``masked_value`` is published
            instead of the rounded ``value``.
        """
        default_source = self.inputs.source if is_downloadable(self.inputs.source) else RECORDS
        default_source = SIMULATION if self.inputs.simulated else default_source
        results = results.reset_index(drop=True)
        sources = (
            results.reindex(columns=["source"])["source"].astype(object).fillna(default_source)
        )
        labels = results.columns.drop(["source", "masked_value"], errors="ignore")
        exact = results[[*labels.drop(["measure", "value"]), "measure", "value"]]
        exact.insert(0, "source", sources)
        masked = exact
        if self.mask.active:
            values = results.get("masked_value", self.mask.round_scores(results["value"]))
            masked = exact.assign(value=exact["value"].where(sources == SIMULATION, values))
        name = Path("results") / f"{self.name}.csv"
        write_csv(exact, ensure_private_directory(self._output_directory) / name)
        write_csv(masked, self._output_directory / name)

    def export_table(self, name: str, table: pd.DataFrame) -> None:
        """Write a table that the caller has already masked, as CSV and as a workbook."""
        write_csv(table, self._output_directory / f"{name}.csv")
        write_workbook({name: table}, self._output_directory / f"{name}.xlsx")

    def save_private_table(self, name: str, table: pd.DataFrame) -> None:
        """Write a table about single patients, under ``private``."""
        write_csv(table, ensure_private_directory(self._output_directory) / f"{name}.csv")

    def save_private_model(self, name: str, model: BaseEstimator) -> None:
        """Save a fitted model under ``private``."""
        storage.save(model, ensure_private_directory(self._output_directory) / f"{name}.pkin")


def _create_mask(inputs: Inputs, requirement: str) -> Mask:
    """Return a chapter's mask, whose ``sample_size`` is the number of patients scored."""
    if requirement == public_data.REQUIREMENT:
        # Anyone can recompute a public survey's scores, so only counts are masked.
        return Mask(active=True)
    if inputs.simulated:
        return Mask(active=False)
    sample_sizes = {
        "records": lambda: inputs.records.n_patients,
        "study": lambda: len(inputs.study_tensor),
        "tensor": lambda: len(inputs.tensor),
        "labelled tensor": lambda: len(inputs.cohort_tensor) / 2,
        "visits": lambda: len(inputs.visits) * TEST_FRACTION,
    }
    return Mask(active=True, sample_size=sample_sizes[requirement]())


def _round_floats(
    table: pd.DataFrame, caption: str, mask: Mask, decimals: int, exempt: Sequence[str]
) -> tuple[pd.DataFrame, str]:
    """Format floats outside the ``exempt`` columns as rounded text; the caption gains the step."""
    decimals = mask.limit_decimals(decimals)

    def format_cell(value: object) -> object:
        if not isinstance(value, float | np.floating) or np.isnan(value):
            return value
        return display.format_number(float(mask.round_scores(value)), decimals)

    cells, is_masked = table.astype(object), ~table.columns.isin(exempt)
    rounded = cells.copy()
    for index in np.flatnonzero(is_masked):
        rounded.isetitem(index, cells.iloc[:, index].map(format_cell).astype(object))
    if not rounded.equals(cells) and (mask.score_step or 0) > 10**-decimals:
        caption = f"{caption} This data's values are rounded to the nearest {mask.score_step:g}."
    return rounded, caption.strip()


def _get_parameter_overrides(chapter: ChapterFile, namespace: Mapping[str, Any]) -> dict[str, Any]:
    """Return the values set by papermill or by an edit, including those with a misspelled name."""
    defaults = chapter.defaults
    names = [name for name in defaults if namespace.get(name, defaults[name]) != defaults[name]]
    # Only papermill's cell shows an override that equals the default, or has an unknown name.
    injected_cells = [cell for cell in namespace.get("In", []) if cell.startswith("# Parameters\n")]
    names += [name for cell in injected_cells[-1:] for name in parse_assignments(cell)]
    # In JupyterLab a typo is a variable that resembles a parameter and that the chapter never uses.
    names += [
        name
        for name in sorted(namespace.keys() - defaults.keys() - chapter.variable_names)
        if isinstance(namespace[name], str | int | float | list | None)
        and difflib.get_close_matches(name, defaults, cutoff=_TYPO_SIMILARITY)
    ]
    return {name: namespace[name] for name in names}
