"""Patient ids as the index of a transformer's pandas output."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import pandas as pd


class PatientRowsMixin:
    """Index the DataFrame of ``set_output(transform="pandas")`` by patient id.

    scikit-learn takes the index only from a pandas input. List this class before
    ``TransformerMixin``, so that it wraps scikit-learn's wrapper.
    """

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for name in {"transform", "fit_transform"} & vars(cls).keys():
            setattr(cls, name, _index_by_patient(vars(cls)[name]))


def _index_by_patient(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def call_method(self: Any, X: Any, *arguments: Any, **options: Any) -> Any:
        output = method(self, X, *arguments, **options)
        if isinstance(output, pd.DataFrame) and hasattr(X, "patient_ids"):
            return output.set_axis(X.patient_ids.rename("patient_id"))
        return output

    return call_method
