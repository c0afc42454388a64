"""Fit a network in the same way in every chapter, so that the chapters share each cached fit."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import pandas as pd

from phenokin.runs.chapter import Chapter
from phenokin.runs.datasets import Inputs
from phenokin.similarity.sequences import VisitSequences
from phenokin.similarity.splits import paper_split

_NETWORK_PARAMETER_NAMES = (
    "embedding_size",
    "n_filters",
    "batch_size",
    "learning_rate",
    "max_epochs",
    "patience",
)


class LabeledVisits(NamedTuple):
    visits: VisitSequences
    labels: pd.Series


class DataSplit(NamedTuple):
    train: LabeledVisits
    validation: LabeledVisits
    test: LabeledVisits


def get_network_parameters(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Return a network's constructor arguments, given a chapter's parameters."""
    return {name: parameters[name] for name in _NETWORK_PARAMETER_NAMES} | {
        "filter_widths": tuple(parameters["filter_widths"]),
        "random_state": parameters["seed"],
    }


def fit_on_paper_split[Estimator](
    run: Chapter, estimator: Estimator, inputs: Inputs, seed: int
) -> tuple[Estimator, DataSplit]:
    """Split the disease cohorts 0.75 / 0.10 / 0.15, and fit on the first two parts."""
    assert inputs.disease_cohort is not None
    visits, labels = inputs.visits, inputs.disease_cohort.labels
    row_indices = paper_split(labels, seed, inputs.disease_cohort.matched_sets)
    split = DataSplit(*(LabeledVisits(visits[rows], labels.iloc[rows]) for rows in row_indices))
    return run.fit(estimator, *split.train, validation=tuple(split.validation)), split
