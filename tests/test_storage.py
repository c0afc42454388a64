import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression

import phenokin as pk
from phenokin import storage
from phenokin.storage import state
from support.saved_models import (
    NON_DEFAULT_PARAMETERS,
    RECORD_KINDS,
    compute_outputs,
    fit_study,
    make_example,
    make_records,
)

FORMATS = Path(__file__).parent / "formats"
every_kind = pytest.mark.parametrize("kind", state.MODEL_KINDS)
FORMAT_1_KINDS = sorted(set(state.MODEL_KINDS) - set(RECORD_KINDS))
STORED_FILES = [
    *((directory, kind) for directory in ("1", "1/non_default", "2") for kind in FORMAT_1_KINDS),
    *(("3", kind) for kind in state.MODEL_KINDS),
]
SMALL_PARAMETERS = {
    "n_phenotypes": 3,
    "random_state": 0,
    "embedding_size": 4,
    "n_filters": 2,
    "max_epochs": 1,
}


def fit_small_model(kind):
    model = state.get_model_class(kind)()
    parameters = {
        name: value for name, value in SMALL_PARAMETERS.items() if name in model.get_params()
    }
    return model.set_params(**parameters).fit(*make_example(kind))


def read_manifest(path):
    with zipfile.ZipFile(path) as file:
        return json.loads(file.read("model.json"))


def copy_with_manifest(source, target, manifest):
    with zipfile.ZipFile(source) as original, zipfile.ZipFile(target, "w") as copy:
        for name in original.namelist():
            copy.writestr(
                name, json.dumps(manifest) if name == "model.json" else original.read(name)
            )


@pytest.fixture(scope="module")
def saved_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "model.pkin"
    pk.save(fit_small_model("Cosine"), path)
    return path


def test_every_estimator_has_a_kind():
    from phenokin.similarity import baselines

    public = [name for name in pk.__all__ if hasattr(getattr(pk, name), "fit")]
    assert set(state.MODEL_KINDS) == {*public, *baselines.__all__}


@every_kind
def test_loaded_model_gives_identical_results(kind, tmp_path, monkeypatch):
    model = fit_small_model(kind)
    expected = compute_outputs(model)
    pk.save(model, tmp_path / "model.pkin")
    for name in "load", "loads", "Unpickler":
        monkeypatch.delattr(pickle, name)
    loaded = pk.load(tmp_path / "model.pkin")
    assert loaded.get_params() == model.get_params()
    np.testing.assert_equal(compute_outputs(loaded), expected)


@pytest.mark.parametrize(("directory", "kind"), STORED_FILES)
def test_load_of_each_format_reproduces_stored_outputs(directory, kind):
    outputs = compute_outputs(pk.load(FORMATS / directory / f"{kind}.pkin"))
    expected = np.load(FORMATS / directory / f"{kind}.npz")
    assert set(outputs) == set(expected)
    for method, output in outputs.items():
        np.testing.assert_allclose(output, expected[method], rtol=1e-2, atol=1e-2)


@pytest.mark.parametrize(("directory", "kind"), [file for file in STORED_FILES if file[0] != "1"])
def test_load_of_each_format_restores_every_parameter_and_attribute(directory, kind):
    path = FORMATS / directory / f"{kind}.pkin"
    model, expected = pk.load(path), NON_DEFAULT_PARAMETERS[kind]
    parameters, defaults = model.get_params(), type(model)().get_params()
    if kind == "Limestone":
        assert parameters.pop("init") is None
        assert parameters.pop("held")["phenotype"].nunique() == 2
        assert parameters.pop("extra_components") == (directory == "3")
    assert parameters == {name: defaults[name] for name in parameters} | expected
    assert all(value != defaults[name] for name, value in expected.items())
    assert {key for key, _ in read_manifest(path)["state"]["dict"]} <= set(vars(model))


def test_load_of_format_3_restores_cohort_and_feature_settings():
    cohort, model = (pk.load(FORMATS / "3" / f"{name}.pkin") for name in ("cohort", "study"))
    expected_cohort, _ = fit_study()
    pd.testing.assert_series_equal(cohort.index_dates, expected_cohort.index_dates)
    assert (cohort.window, cohort.codes) == ((0, 200), ("J45",))
    expected = pd.read_csv(FORMATS / "3" / "study.csv", index_col="patient_id")
    for scored_cohort in cohort, None:
        scores = pk.score_patients(model, make_records(), scored_cohort)
        pd.testing.assert_frame_equal(scores, expected, rtol=1e-2, atol=1e-2)


@pytest.mark.parametrize("kind", FORMAT_1_KINDS)
def test_load_rejects_each_renamed_or_missing_state_key(kind, tmp_path):
    source, target = FORMATS / "1" / f"{kind}.pkin", tmp_path / "edited.pkin"
    manifest = read_manifest(source)
    items = manifest["state"]["dict"]
    for index, (key, value) in enumerate(items):
        others = items[:index] + items[index + 1 :]
        renamed, missing = ([*others, [f"old_{key}", value]], f"old_{key}"), (others, key)
        for edited, name in [renamed, missing] if key.endswith("_") else [renamed]:
            copy_with_manifest(source, target, manifest | {"state": {"dict": edited}})
            with pytest.raises(pk.InputError, match=rf"edited\.pkin.*'{name}'"):
                pk.load(target)


@pytest.mark.parametrize("kind", sorted(set(FORMAT_1_KINDS) - {"Limestone"}))
def test_format_1_model_rejects_another_encoding(kind):
    with pytest.raises(pk.InputError, match="these patients have ICD-10 codes"):
        pk.load(FORMATS / "1" / f"{kind}.pkin").predict([[["I509", "E119"]]])


def test_load_rejects_unknown_key_in_nested_limestone_state(tmp_path):
    source = FORMATS / "1" / "PhenotypeSpace.pkin"
    manifest = read_manifest(source)
    dict(manifest["state"]["dict"])["limestone_state_"]["dict"].append(["cutoff", 0.1])
    copy_with_manifest(source, tmp_path / "edited.pkin", manifest)
    with pytest.raises(pk.InputError, match="'cutoff'"):
        pk.load(tmp_path / "edited.pkin")


def test_load_restores_pandas_output(tmp_path):
    X, _ = make_example("Limestone")
    pk.save(fit_small_model("Limestone").set_output(transform="pandas"), tmp_path / "model.pkin")
    model = pk.load(tmp_path / "model.pkin")
    assert list(model.transform(X)) == ["phenotype_0", "phenotype_1", "phenotype_2"]
    np.testing.assert_allclose(model.membership(X).sum(axis=1), X.matrix.sum(axis=1) > 0, atol=1e-5)


def test_saved_limestone_has_no_patient_data(tmp_path):
    model = fit_small_model("Limestone")
    X, _ = make_example("Limestone")
    model = pk.Limestone(3, init=model.cp_).fit(X)
    pk.save(model, tmp_path / "model.pkin")
    with zipfile.ZipFile(tmp_path / "model.pkin.private") as file:
        assert not any(b"id-1" in file.read(name) for name in file.namelist())
        arrays = [np.load(file.open(name)) for name in file.namelist() if name.endswith(".npy")]
    assert arrays
    assert not any(len(X) in array.shape for array in arrays)
    loaded = pk.load(tmp_path / "model.pkin")
    pd.testing.assert_frame_equal(loaded.phenotypes_, model.phenotypes_)
    with pytest.raises(pk.InputError, match="patient factor"):
        _ = loaded.cp_
    assert model.cp_.shape == X.shape


@given(st.floats(0, 1, exclude_max=True), st.booleans())
def test_load_of_corrupt_file_raises_or_gives_identical_results(
    saved_path, offset_fraction, is_truncated
):
    content = bytearray(saved_path.read_bytes())
    offset = int(offset_fraction * len(content))
    content[offset] ^= 0xFF
    damaged = saved_path.with_name("damaged.pkin")
    damaged.write_bytes(content[:offset] if is_truncated else content)
    try:
        model = pk.load(damaged)
    except pk.InputError as error:
        assert "damaged.pkin is damaged" in str(error)
    else:
        np.testing.assert_equal(compute_outputs(model), compute_outputs(pk.load(saved_path)))


def test_load_rejects_newer_format(tmp_path):
    with zipfile.ZipFile(tmp_path / "new.pkin", "w") as file:
        file.writestr("model.json", json.dumps({"format": storage.FORMAT_VERSION + 1}))
    with pytest.raises(pk.InputError, match=r"new\.pkin.*newer phenokin"):
        pk.load(tmp_path / "new.pkin")


def test_rejected_save_keeps_existing_file(saved_path):
    before, unsupported = saved_path.read_bytes(), fit_small_model("Cosine")
    unsupported.extra_ = print
    other = LogisticRegression().fit([[0], [1]], [0, 1])
    for model, message in (
        (pk.Limestone(), "not fitted"),
        (other, "cannot"),
        (unsupported, "cannot"),
    ):
        with pytest.raises(pk.InputError, match=message):
            pk.save(model, saved_path)
    assert saved_path.read_bytes() == before


def test_save_preserves_random_state_object(tmp_path):
    model = pk.Limestone(2, random_state=np.random.RandomState(0)).fit(make_example("Limestone")[0])
    pk.save(model, tmp_path / "model.pkin")
    assert pk.load(tmp_path / "model.pkin").random_state.rand() == model.random_state.rand()
