"""Baselines on code counts; `code_pairs` has two that see visit order. None imports TensorFlow."""

from phenokin.similarity.baselines.classifiers import LogisticRegression, MajorityClass
from phenokin.similarity.baselines.counts import Cosine, Euclidean
from phenokin.similarity.baselines.gmml import GMML
from phenokin.similarity.baselines.itml import ITML
from phenokin.similarity.baselines.linear import PCA
from phenokin.similarity.baselines.lmnn import LMNN
from phenokin.similarity.baselines.scml import SCML

__all__ = [
    "GMML",
    "ITML",
    "LMNN",
    "PCA",
    "SCML",
    "Cosine",
    "Euclidean",
    "LogisticRegression",
    "MajorityClass",
]
