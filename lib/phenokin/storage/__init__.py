"""Saving and loading fitted models and cohorts.

A ``.pkin`` file is a zip archive. ``model.json`` holds the format's version, the kind of model
and its attributes; arrays and tables are separate ``.npy`` and Parquet members. Nothing
is pickled, so opening a file runs no code from it.

A Limestone model is two such archives: the masked model, and the whole one in ``NAME.private``.
Both manifests hold the same random ``pair_id``.
"""

import json
import os
import uuid
import warnings
import zipfile
import zlib
from pathlib import Path
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from phenokin._utils.atomic_write import replace_path_atomically
from phenokin._utils.small_counts import MIN_REPORTABLE_COUNT
from phenokin.errors import InputError
from phenokin.phenotyping.estimators.limestone import Limestone
from phenokin.phenotyping.estimators.sharing import mask_model
from phenokin.records import Cohort
from phenokin.storage.codec import decode_value, encode_value
from phenokin.storage.shared_settings import mask_settings
from phenokin.storage.state import FORMAT_VERSION, KINDS, get_kind, get_state, restore_object

PRIVATE_SUFFIX = ".private"
_CORRUPT_FILE_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    KeyError,
    TypeError,
    ValueError,
    OSError,
)


def save(model: BaseEstimator | Cohort, path: str | Path) -> None:
    """Write a fitted model or a cohort to ``path`` atomically.

    A Limestone file can go to another site: its axes have no rare code, and it has no small
    phenotype or exact count of patients.
    The whole model, less its patient factor, goes to ``path`` + ".private", which
    only its owner can read and which ``load`` uses when it is beside ``path``.
    Any other file is patient data, and only its owner can read it.

    Examples
    --------
    >>> import tempfile, numpy as np, phenokin as pk
    >>> counts = np.random.default_rng(0).poisson(1.0, (60, 4, 5))
    >>> model = pk.Limestone(n_phenotypes=2, random_state=0).fit(counts)
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     pk.save(model, f"{directory}/model.pkin")
    ...     loaded = pk.load(f"{directory}/model.pkin")
    >>> loaded.phenotypes_.equals(model.phenotypes_)
    True
    """
    kind = get_kind(model)
    try:
        if not isinstance(model, Cohort):
            check_is_fitted(model)
    except NotFittedError:
        raise InputError(f"This {kind} is not fitted, so there is nothing to save.") from None
    path, private_path = Path(path), _get_private_path(path)
    for target in path, private_path:
        if target.is_dir():
            raise InputError(f"{target} is a directory. Pass a file path, such as model.pkin.")
    if path.suffix == PRIVATE_SUFFIX:
        raise InputError(f"{path}: the suffix {PRIVATE_SUFFIX} is reserved. Use .pkin.")

    if isinstance(model, Limestone):
        model = model.without_patients()
        if not model.is_masked_ or model.held is not None:
            _save_pair(model, path, private_path)
            return
    with replace_path_atomically(path) as temporary_path:
        if not isinstance(model, Limestone):
            temporary_path.touch(mode=0o600)
        _write_archive(temporary_path, kind, model)
    private_path.unlink(missing_ok=True)


def load(path: str | Path) -> Any:
    """Load the model that ``save`` wrote to ``path``. It gives the same results as the original.

    A Limestone file without its private file gives the masked model, with a warning.
    """
    manifest = _read_archive(Path(path))
    if manifest.get("role") == "shareable":
        manifest = _resolve_pair(manifest, Path(path))
    return manifest["model"]


def _get_private_path(path: str | Path) -> Path:
    return Path(f"{Path(path)}{PRIVATE_SUFFIX}")


def _save_pair(model: Limestone, path: Path, private_path: Path) -> None:
    masked, pair_id = mask_model(model), uuid.uuid4().hex
    if masked is not None:
        masked.feature_settings_ = mask_settings(model.feature_settings_, masked.axes_)
    else:
        reason = (
            "a format 1 file does not record which codes are rare, so refit to share it"
            if model.common_codes_ is None
            else f"no phenotype and its codes have {MIN_REPORTABLE_COUNT} patients"
        )
        warnings.warn(
            f"Nothing of this model is shareable: {reason}. {path.name} can be loaded only "
            f"beside {private_path.name}, which holds the whole model.",
            stacklevel=3,
        )
    # Both temporary files are complete before either replaces a file.
    with (
        replace_path_atomically(path) as temporary_path,
        replace_path_atomically(private_path) as temporary_private_path,
    ):
        temporary_private_path.touch(mode=0o600)
        _write_archive(temporary_private_path, "Limestone", model, role="private", pair_id=pair_id)
        _write_archive(temporary_path, "Limestone", masked, role="shareable", pair_id=pair_id)


def _resolve_pair(shareable: dict[str, Any], path: Path) -> dict[str, Any]:
    """Return the manifest of the private file if it is readable, and otherwise ``shareable``."""
    private_path = _get_private_path(path)
    if os.access(private_path, os.R_OK):
        private = _read_archive(private_path)
        if (private.get("role"), private.get("pair_id")) != ("private", shareable.get("pair_id")):
            raise InputError(
                f"{private_path} was not saved with {path.name}. Load it by its own name, or move "
                f"it away to load the masked model in {path.name}."
            )
        return private
    if shareable["model"] is None:
        raise InputError(
            f"{path} holds no shareable phenotype. The model is in {private_path.name}, which is "
            "missing or unreadable."
        )
    warnings.warn(
        f"Loaded the masked model in {path.name}, without rare codes and small phenotypes. The "
        f"site that fitted it has the whole model in {private_path.name}.",
        stacklevel=3,
    )
    return shareable


def _write_archive(path: Path, kind: str, model: object, **fields: str) -> None:
    """Write one archive. `fields` are extra manifest entries."""
    state = None if model is None else get_state(model)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        manifest = {
            "format": FORMAT_VERSION,
            "kind": kind,
            **fields,
            "state": encode_value(state, archive),
        }
        archive.writestr("model.json", json.dumps(manifest))


def _read_archive(path: Path) -> dict[str, Any]:
    """Return the manifest, with the key ``model`` for its decoded and migrated state."""
    if not path.is_file():
        raise InputError(f"{path}: there is no such file.")
    with path.open("rb") as stream:
        try:
            archive = zipfile.ZipFile(stream)
            manifest = json.loads(archive.read("model.json"))
            if manifest["format"] > FORMAT_VERSION or manifest["kind"] not in KINDS:
                raise InputError(
                    f"{path} was saved by a newer phenokin, in format {manifest['format']}. "
                    f"Upgrade this one, which reads up to format {FORMAT_VERSION}."
                )
            version, context, model = manifest["format"], f"{path} cannot be loaded", None
            state = decode_value(manifest["state"], archive, version, context)
            if state is not None or manifest.get("role") != "shareable":
                model = restore_object(manifest["kind"], state, version, context)
        except InputError:
            raise
        except (*_CORRUPT_FILE_ERRORS, RuntimeError) as error:
            raise InputError(f"{path} is damaged, or is not a phenokin model ({error}).") from None
    return manifest | {"model": model}
