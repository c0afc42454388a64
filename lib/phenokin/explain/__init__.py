"""The combination of both methods: explanations of similarity, and similarity by phenotype."""

from phenokin.explain.neighbors import Explanation, why_alike
from phenokin.explain.phenotype_space import PhenotypeSpace

__all__ = ["Explanation", "PhenotypeSpace", "why_alike"]
