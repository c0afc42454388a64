"""Who has each phenotype, and how they fare."""

from phenokin.phenotyping.description.analysis import (
    PhenotypeAnalysis,
    analyze_phenotypes,
    describe_phenotypes,
)

__all__ = ["PhenotypeAnalysis", "analyze_phenotypes", "describe_phenotypes"]
