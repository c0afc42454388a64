"""Conversion of Python, NumPy and pandas values to JSON and zip members, without pickle."""

import io
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator

from phenokin.errors import InputError
from phenokin.storage.state import get_kind, get_state, restore_object


def encode_value(value: Any, archive: zipfile.ZipFile) -> Any:
    """Return `value` as JSON data: other types become ``{tag: content}``, arrays zip members."""
    match value:
        case np.generic():
            return {"scalar": encode_value(np.asarray(value), archive)}
        case None | bool() | int() | float() | str():
            return value
        case Path():
            return {"path": str(value)}
        case list():
            return [encode_value(item, archive) for item in value]
        case tuple():
            return {"tuple": encode_value(list(value), archive)}
        case dict():
            return {"dict": [encode_value([key, item], archive) for key, item in value.items()]}
        case np.ndarray() if value.dtype == object:
            return {"objects": encode_value([value.shape, value.ravel().tolist()], archive)}
        case np.ndarray():
            content = io.BytesIO()
            np.save(content, value, allow_pickle=False)
            return {"array": _write_archive_member(archive, "npy", content.getvalue())}
        case sparse.csr_array():
            return {
                "csr": encode_value(
                    [value.shape, (value.data, value.indices, value.indptr)], archive
                )
            }
        case pd.DataFrame():
            return {"frame": _write_archive_member(archive, "parquet", value.to_parquet())}
        case pd.Series() if pd.api.types.is_datetime64_dtype(value):  # Parquet has no seconds.
            return {"dates": encode_value([value.to_numpy(), value.index, value.name], archive)}
        case pd.Series():
            return {"series": encode_value([value.name, value.to_frame("values")], archive)}
        case pd.Index():
            return {"index": encode_value(pd.Series(value), archive)}
        case np.random.RandomState():
            return {"random": encode_value(value.get_state(), archive)}
        case BaseEstimator():
            return {"model": encode_value([get_kind(value), get_state(value)], archive)}
    raise InputError(f"A value of type {type(value).__name__} cannot be saved.")


def decode_value(value: Any, archive: zipfile.ZipFile, version: int, context: str) -> Any:
    """Invert `encode_value` of format `version`. Raise ValueError for an unknown tag."""
    if isinstance(value, list):
        return [decode_value(item, archive, version, context) for item in value]
    if not isinstance(value, dict):
        return value
    [(tag, encoded)] = value.items()
    content = decode_value(encoded, archive, version, context)
    match tag:
        case "scalar":
            return content[()]
        case "path":
            return Path(content)
        case "tuple":
            return tuple(content)
        case "dict":
            return dict(content)
        case "objects":
            return np.array(content[1], dtype=object).reshape(content[0])
        case "array":
            return np.load(io.BytesIO(archive.read(content)), allow_pickle=False)
        case "csr":
            return sparse.csr_array(content[1], shape=content[0])
        case "frame":
            return pd.read_parquet(io.BytesIO(archive.read(content)))
        case "dates":
            return pd.Series(content[0], content[1], name=content[2])
        case "series":
            return content[1]["values"].rename(content[0])
        case "index":
            return pd.Index(content)
        case "random":
            generator = np.random.RandomState()
            generator.set_state(content)
            return generator
        case "model":
            return restore_object(content[0], content[1], version, context)
    raise ValueError(f"unknown type {tag!r}")


def _write_archive_member(archive: zipfile.ZipFile, extension: str, content: bytes) -> str:
    name = f"{len(archive.filelist)}.{extension}"
    archive.writestr(name, content)
    return name
