"""Accumulate the integer-encoded columns of blocks, and decode them into DataFrames."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

type Columns = dict[str, NDArray]


class TableBuilder:
    """Appends blocks in place, since concatenating them at the end would double peak memory."""

    def __init__(self) -> None:
        self._buffers: dict[str, tuple[bytearray, np.dtype]] = {}

    def append(self, columns: Columns) -> None:
        """Append rows. Each column must have the same dtype in every call."""
        for name, values in columns.items():
            buffer, dtype = self._buffers.setdefault(name, (bytearray(), values.dtype))
            buffer += values.astype(dtype, casting="no", copy=False).tobytes()

    def to_frame(self, dtypes: dict[str, pd.CategoricalDtype]) -> pd.DataFrame:
        """Return the table. A column named in `dtypes` holds category codes, with -1 for null."""
        columns = {name: np.frombuffer(*buffer) for name, buffer in self._buffers.items()}
        for name in columns.keys() & dtypes.keys():
            columns[name] = pd.Categorical.from_codes(columns[name], dtype=dtypes[name])
        return pd.DataFrame(columns, copy=False)
