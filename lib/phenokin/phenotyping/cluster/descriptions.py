"""What the client learns of each shard before a fit, and the checks that shards belong together."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import joblib
import pandas as pd

from phenokin.errors import InputError
from phenokin.phenotyping.tensors.concatenation import create_empty_tensor, unify_axis
from phenokin.phenotyping.tensors.count_tensor import CountTensor, to_count_tensor
from phenokin.records.features.settings import FeatureSettings


class ShardDescription(NamedTuple):
    """A shard without its patients. ``cell_count`` includes the coupled matrices."""

    axes: dict[str, pd.Series]
    coupled_axes: dict[str, pd.Series]
    settings: FeatureSettings | None
    cell_count: int
    checksum: str


def describe_shard(shard: Any) -> ShardDescription:
    """Describe a ``CountTensor`` or an array."""
    tensor = to_count_tensor(shard)
    return ShardDescription(
        axes=tensor.axes,
        coupled_axes={mode: tensor.all_axes[mode] for mode in tensor.coupled},
        settings=tensor.settings,
        cell_count=sum(part.nnz for part in (tensor, *tensor.coupled.values())),
        checksum=compute_checksum(tensor),
    )


def compute_checksum(tensor: CountTensor) -> str:
    """Return one hash of the cells, the codes and the patient ids."""
    labels = [tensor.patient_ids, *(names.index for names in tensor.all_axes.values())]
    arrays = [pd.util.hash_pandas_object(index).to_numpy() for index in labels]
    for part in (tensor, *tensor.coupled.values()):
        matrix = part.matrix
        arrays += [part.combinations, matrix.indptr, matrix.indices, matrix.data]
    return joblib.hash([joblib.hash(array.ravel()) for array in arrays])


def create_template(shards: Sequence[ShardDescription]) -> CountTensor:
    """Return a tensor with no patients, and the codes and feature settings of all ``shards``."""
    first, indices_by_checksum = shards[0], dict[str, int]()
    for index, shard in enumerate(shards):
        if _format_modes(shard) != _format_modes(first):
            raise InputError(
                f"Shard {index} has the modes {_format_modes(shard)}, and shard 0 has "
                f"{_format_modes(first)}."
            )
        original = indices_by_checksum.setdefault(shard.checksum, index)
        if shard.cell_count and original != index:
            raise InputError(
                f"Shard {index} is a copy of shard {original}. Each patient must be in one shard."
            )
    template = create_empty_tensor(
        {mode: unify_axis([shard.axes[mode] for shard in shards]) for mode in first.axes},
        {m: unify_axis([shard.coupled_axes[m] for shard in shards]) for m in first.coupled_axes},
    )
    template.settings = _select_settings([shard.settings for shard in shards])
    return template


def _format_modes(shard: ShardDescription) -> str:
    return " x ".join(shard.axes) + "".join(f", coupled {mode}" for mode in shard.coupled_axes)


def _select_settings(all_settings: Sequence[FeatureSettings | None]) -> FeatureSettings | None:
    """Return the settings that the shards share, or None if a shard has none."""
    entries = {
        index: settings["arguments"] | {name: settings[name] for name in ("drug_groups", "cohort")}
        for index, settings in enumerate(all_settings)
        if settings is not None
    }
    # A shard whose orders are all linked has no indication model, and agrees with any.
    reference = max(entries, key=lambda i: entries[i]["indications"] is not None, default=0)
    for index, entry in entries.items():
        for name, value in entry.items():
            if name == "indications" and value is None:
                continue
            if joblib.hash(value) != joblib.hash(entries[reference][name]):
                raise InputError(
                    f"Shards {reference} and {index} were counted with different values of "
                    f"{name!r}. Give count_tensor the same arguments for every shard, with one "
                    "fitted IndicationModel if orders are inferred, and one table of groups."
                )
    return all_settings[reference] if len(entries) == len(all_settings) else None
