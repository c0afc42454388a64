"""Inferring the diagnosis that each order was for, where the records do not link them.

`evidence` reads the window's rows, `candidates` lists the diagnoses that each order can be for,
`em` fits their rates, and `estimator` joins the three.
"""

from phenokin.phenotyping.tensors.indications.estimator import IndicationModel

__all__ = ["IndicationModel"]
