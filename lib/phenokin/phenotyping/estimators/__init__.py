"""Phenotyping estimators with the scikit-learn interface."""
