"""``Limestone.fit`` on shards: each runs the ordinary fit, joined by collective operations."""

from collections.abc import Sequence
from contextlib import closing
from copy import copy
from functools import partial
from typing import Any

from scipy import sparse
from sklearn.base import clone

from phenokin.errors import InputError
from phenokin.phenotyping.cluster.coordinator import Coordinator, Transfer
from phenokin.phenotyping.cluster.descriptions import (
    compute_checksum,
    create_template,
    describe_shard,
)
from phenokin.phenotyping.cluster.placement import ShardPlacement
from phenokin.phenotyping.collectives import use_communicator
from phenokin.phenotyping.solvers.search import count_sample_cells
from phenokin.phenotyping.tensors.alignment import align_tensor
from phenokin.phenotyping.tensors.concatenation import concatenate_cells, extract_cells
from phenokin.phenotyping.tensors.count_tensor import CountTensor, to_count_tensor


def fit_shards(model: Any, shards: Sequence[Any]) -> list[Transfer]:
    """Fit ``model``, a ``Limestone``, in place, and return the size of each exchange."""
    _validate_model(model)
    placement = ShardPlacement(shards)
    descriptions = placement.map_shards(describe_shard)
    template = create_template(descriptions)
    axes, transfers = template.all_axes, []
    fitted = copy(model)  # A fit that fails must leave ``model`` unchanged.
    cell_count = sum(description.cell_count for description in descriptions)
    if model.solver == "search" and cell_count <= count_sample_cells(model.n_phenotypes):
        # The search's sample is every patient, so the client has nothing left to distribute.
        cells = placement.map_shards(partial(_extract_aligned_cells, axes))
        fitted.fit(concatenate_cells(template, cells))
    else:
        unfitted = clone(model)
        functions = [partial(_fit_shard, unfitted, axes, d.checksum) for d in descriptions]
        with closing(Coordinator(placement, functions)) as client, use_communicator(client):
            fitted.fit(template)
        transfers = client.transfers
    vars(model).update(vars(fitted), patient_factor_=None)
    return transfers


def _validate_model(model: Any) -> None:
    is_multistart = model.solver == "search" and not model.extra_components
    is_unsupported = {
        "init": model.init is not None,
        "n_phenotypes='auto'": model.n_phenotypes == "auto",
        "extra_components=False with solver='search'": is_multistart,
    }
    for option in filter(is_unsupported.get, is_unsupported):
        raise InputError(
            f"A fit on shards does not support {option}. Use it on a sample of patients in one "
            "process."
        )


def _extract_aligned_cells(axes: dict, shard: Any) -> list[sparse.coo_array]:
    return extract_cells(_align_shard(shard, axes))


def _fit_shard(model: Any, axes: dict, checksum: str, shard: Any) -> None:
    tensor = to_count_tensor(shard)
    if compute_checksum(tensor) != checksum:
        raise InputError(
            "A shard changed when Dask recomputed it after the loss of a worker. The task that "
            "creates a shard must return the same patients and counts every time."
        )
    clone(model).fit(_align_shard(tensor, axes))


def _align_shard(shard: Any, axes: dict) -> CountTensor:
    return align_tensor(to_count_tensor(shard), axes)[0]
