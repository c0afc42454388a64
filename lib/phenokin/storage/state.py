"""The attributes that each model stores, and the migration of older formats."""

from dataclasses import fields
from importlib import import_module
from typing import Any

from phenokin.errors import InputError
from phenokin.records import Cohort

FORMAT_VERSION = 3
_CLASSIFIER_ATTRIBUTES = "classes_ class_ranks_ feature_settings_ vocabulary_"
_NEIGHBOR_ATTRIBUTES = f"{_CLASSIFIER_ATTRIBUTES} labels_ tie_ranks_ vectors_"
_LINEAR_ATTRIBUTES = f"{_NEIGHBOR_ATTRIBUTES} components_ mean_"
_NETWORK_ATTRIBUTES = f"{_NEIGHBOR_ATTRIBUTES} best_epoch_ history_ l2_ weights_ widths_"
# The fitted attributes that the current format stores for each kind of model.
FITTED_ATTRIBUTES = {
    "Limestone": "axes_ code_factors_ history_ n_iter_ n_phenotypes_ objective_ patient_factor_ "
    "phenotypes_ rank_path_ summary_ weights_ common_codes_ is_masked_ feature_settings_ "
    "coupled_scales_ coupled_weights_ extra_state_ has_background_",
    "PhenotypeSpace": "classes_ class_ranks_ feature_settings_ labels_ limestone_state_ "
    "tie_ranks_ vectors_",
    **dict.fromkeys(["TripletCNN", "SoftmaxCNN"], _NETWORK_ATTRIBUTES),
    **dict.fromkeys(["Euclidean", "Cosine"], _NEIGHBOR_ATTRIBUTES),
    **dict.fromkeys(["PCA", "LMNN", "ITML", "GMML"], _LINEAR_ATTRIBUTES),
    "SCML": f"{_LINEAR_ATTRIBUTES} stayed_euclidean_",
    "LogisticRegression": f"{_CLASSIFIER_ATTRIBUTES} coef_ intercept_",
    "IndicationModel": "background_exposure_ diagnoses_ has_index_dates_ hidden_codes_ "
    "indications_ ingredients_ pairs_ slot_weights_ source_digest_ unrelated_ingredients_",
    "PatientIndex": "feature_settings_ follow_up_ timelines_ vectors_ vocabulary_ weights_",
    "MajorityClass": f"{_CLASSIFIER_ATTRIBUTES} shares_",
}
MODEL_KINDS = tuple(FITTED_ATTRIBUTES)
KINDS = (*MODEL_KINDS, "Cohort")
_OUTPUT_CONFIG_KEY = "_sklearn_output_config"  # Present after `set_output`.


def get_model_class(kind: str) -> type:
    """Return the class named `kind`, importing its module on first use."""
    package = import_module("phenokin")
    if kind not in package.__all__:
        package = import_module("phenokin.similarity.baselines")
    return getattr(package, kind)


def get_kind(value: object) -> str:
    """Return the name of the class of `value`, or raise InputError if it cannot be saved."""
    kind = type(value).__name__
    if kind not in KINDS or type(value) is not get_model_class(kind):
        raise InputError(f"A {kind} cannot be saved. These can: {', '.join(KINDS)}.")
    return kind


def get_state(value: Any) -> dict[str, Any]:
    """Return the attributes to store of a fitted model or a cohort."""
    kind = get_kind(value)
    state = {
        name: item for name, item in value.__getstate__().items() if name != "_sklearn_version"
    }
    _validate_state_keys(kind, state, f"This {kind} cannot be saved")
    return state


def restore_object(kind: str, state: dict[str, Any], version: int, context: str) -> Any:
    """Return the object with a `state` of format `version`. Errors start with `context`."""
    if kind not in KINDS:
        raise ValueError(f"unknown kind {kind!r}")
    _migrate_state(kind, state, version)
    _validate_state_keys(kind, state, context)
    if kind == "Cohort":
        return Cohort(**state)
    model = get_model_class(kind)()
    vars(model).update(state)
    return model


def _migrate_state(kind: str, state: dict[str, Any], version: int) -> None:
    """Add the attributes that formats after `version` introduced, in place."""
    if version < 2 and kind == "Limestone":
        state |= {"common_codes_": None, "is_masked_": False}  # Its rare codes are unknown.
    if version < 3:
        state["feature_settings_"] = None
    if version < 3 and kind == "Limestone":
        state |= {"coupled_scales_": {}, "coupled_weights_": {}}
        state |= {"extra_components": False, "extra_state_": None, "has_background_": False}
    if "limestone_state_" in state:
        _migrate_state("Limestone", state["limestone_state_"], version)


def _validate_state_keys(kind: str, state: dict[str, Any], context: str) -> None:
    """Reject unknown keys and missing fitted attributes.

    A renamed attribute would otherwise load without an error, and its default would be used. A
    parameter that was added after the file was written may be missing, and keeps its default.
    """
    if kind == "Cohort":
        known = required = {field.name for field in fields(Cohort)}
    else:
        required = set(FITTED_ATTRIBUTES[kind].split())
        known = {*get_model_class(kind)().get_params(), *required, _OUTPUT_CONFIG_KEY}
    unknown, missing = set(state) - known, required - set(state)
    if unknown:
        names = ", ".join(sorted(map(repr, unknown)))
        raise InputError(f"{context}: format {FORMAT_VERSION} of {kind} has no attribute {names}.")
    if missing:
        names = ", ".join(sorted(map(repr, missing)))
        raise InputError(f"{context}: it lacks the {kind} attribute {names}.")
    if kind == "PhenotypeSpace":
        _validate_state_keys("Limestone", state["limestone_state_"], context)
