"""The similarity paper's claims, each a lead of one method over others, and their measures."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from phenokin.report.verdicts.rules import LEAD, Claim
from phenokin.similarity.published import TABLE_2, TABLE_4
from phenokin.similarity.splits import TEST_FRACTION

METRIC_LEARNERS = ["GMML", "ITML", "LMNN", "SCML"]
NETWORKS = ["CNN triplet", "CNN softmax"]
CLASSIFIERS = ["Regression on codes", "Regression on code pairs", "Boosted trees"]
_CLUSTERING_BASELINES = ["Euclidean", "GMML", "ITML", "LMNN"]


class Comparison(NamedTuple):
    """The claim that the best of ``methods`` beats the best of ``references`` on ``measure``."""

    measure: str
    methods: list[str]
    references: list[str]
    text: str
    headline: str = ""

    def make_claim(self, key: str) -> Claim:
        """Return the claim, which is the paper's if its table has every score involved."""
        reference, paper_value = None, ""
        for name, table in ("Tables 2, 3", TABLE_2), ("Table 4", TABLE_4):
            if self.measure in table and {*self.methods, *self.references} <= {*table.index}:
                published = table[self.measure]
                lead = published[self.methods].max() - published[self.references].max()
                reference, paper_value = name, f"{lead:+.3f}"
        text = f"{self.measure[0].upper()}{self.measure[1:]} of {self.text}"
        null = "permuted test labels"
        return Claim(key, reference, text, paper_value, LEAD, null, TEST_FRACTION, 3, self.headline)

    def compute_leads(self, scores: pd.DataFrame) -> pd.Series:
        """Return each split's lead, given splits by methods; all NaN if any score is hidden."""
        if scores[self.methods + self.references].isna().any(axis=None):
            return pd.Series(np.nan, scores.index)
        means = scores.mean()
        return scores[means[self.methods].idxmax()] - scores[means[self.references].idxmax()]


# fmt: off
PREDICTION_COMPARISONS = {
    "f1_cosine": Comparison("F1", ["Cosine"], ["Euclidean"], "cosine, less Euclidean"),
    "f1_learner": Comparison("F1", METRIC_LEARNERS, ["Euclidean"],
        "the best metric learner, less Euclidean", "A learnt metric beats Euclidean distance"),
    "f1_learner_tuned": Comparison("F1", METRIC_LEARNERS, ["Cosine, tuned", "PCA"],
        "the best metric learner, less the better of tuned cosine and PCA"),
    "f1_scml": Comparison("F1", ["SCML"], ["LMNN"], "SCML, less LMNN"),
    "f1_triplet": Comparison("F1", ["CNN triplet"], METRIC_LEARNERS,
        "the triplet network, less the best metric learner",
        "The network beats every learnt metric"),
    "accuracy_triplet": Comparison("accuracy", ["CNN triplet"], METRIC_LEARNERS,
        "the triplet network, less the best metric learner"),
    "f1_softmax": Comparison("F1", ["CNN softmax"], ["CNN triplet"],
        "the softmax network, less the triplet network", "The softmax loss beats the triplet loss"),
    "f1_order": Comparison("F1", ["CNN triplet"], ["CNN triplet, shuffled"],
        "the triplet network, less that on shuffled visits", "The order of visits helps"),
    "f1_codes": Comparison("F1", NETWORKS, ["Regression on codes"],
        "the better network, less regression on codes"),
    "f1_pairs": Comparison("F1", NETWORKS, ["Regression on code pairs"],
        "the better network, less regression on code pairs"),
    "f1_trees": Comparison("F1", NETWORKS, ["Boosted trees"],
        "the better network, less boosted trees"),
    "auc_classifier": Comparison("AUC", NETWORKS, CLASSIFIERS,
        "the better network, less the best plain classifier", "A network beats plain classifiers"),
}
CLUSTERING_COMPARISONS = {
    "nmi_lmnn": Comparison("NMI", ["LMNN"], ["Euclidean"], "LMNN, less Euclidean"),
    **{
        f"{measure.lower().replace(' ', '_')}_triplet": Comparison(
            measure, ["CNN triplet"], _CLUSTERING_BASELINES,
            "the triplet network, less the best of the paper's baselines",
            "The network's clusters match diseases best" if measure == "NMI" else "")
        for measure in [*TABLE_4, "adjusted Rand"]
    },
    "nmi_pairs": Comparison("NMI", ["CNN triplet"], ["Regression on code pairs"],
        "the triplet network, less regression on code pairs"),
}
# fmt: on
COMPARISONS = PREDICTION_COMPARISONS | CLUSTERING_COMPARISONS
CLAIMS = [comparison.make_claim(key) for key, comparison in COMPARISONS.items()]


def measure_claims(
    scores: pd.DataFrame, comparisons: Mapping[str, Comparison]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the leads on the data and on the null, each as splits by claim keys.

    The best of several methods is the one with the highest mean over splits. That selection
    favors the larger group, so the null makes its own.

    Parameters
    ----------
    scores : DataFrame
        Columns method, repeat, measure, estimate and null.
    comparisons : mapping
        By claim key.
    """
    table = scores.pivot(index="repeat", columns=["measure", "method"], values=["estimate", "null"])

    def compute_leads(column: str) -> pd.DataFrame:
        return pd.DataFrame(
            {
                key: comparison.compute_leads(table[column][comparison.measure])
                for key, comparison in comparisons.items()
            }
        )

    return compute_leads("estimate"), compute_leads("null")
