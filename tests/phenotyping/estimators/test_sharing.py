"""A saved Limestone file obeys the site's rules, and its owner's results are unchanged."""

import io
import shutil
import stat
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import phenokin as pk
from phenokin import storage
from phenokin.phenotyping.estimators.sharing import mask_model
from phenokin.similarity import baselines

FORMATS = Path(__file__).parents[2] / "formats"
DIAGNOSES = ["diabetes", "asthma", "gout", "SECRET diagnosis"]
DRUGS = ["metformin", "albuterol", "colchicine", "insulin", "SECRET of 10", "SECRET of 1", "of 11"]


def make_tensor(dtype=str):
    """Return 203 patients with at most one order a cell, so that orders count patients."""
    counts = np.zeros((203, 4, 7), int)
    counts[:123, 0, 0] = counts[:47, 0, 3] = counts[:10, 0, 4] = counts[0, 0, 5] = 1
    counts[120:197, 1, 1] = counts[120:131, 1, 6] = 1
    counts[120:123, 1, 3] = 1  # A common code, in 3 patients of this phenotype.
    counts[197:, 3, 2] = 1  # A phenotype of 6 patients.
    axes = {
        mode: pd.Series([f"{code} name" for code in codes], pd.Index(codes, dtype), dtype)
        for mode, codes in {"diagnosis": DIAGNOSES, "medication": DRUGS}.items()
    }
    return pk.CountTensor(counts, pd.Index([f"SECRET-{n}" for n in range(203)]), axes)


def read_members(path):
    """Return the text of all decoded members."""
    texts = []
    with zipfile.ZipFile(path) as file:
        for name in file.namelist():
            content = file.read(name)
            texts.append(content.decode("latin-1"))
            if name.endswith(".parquet"):
                frame = pd.read_parquet(io.BytesIO(content)).reset_index()
                texts += [frame.to_csv(), repr(frame.dtypes.tolist())]
            elif name.endswith(".npy"):
                texts.append(repr(np.load(io.BytesIO(content)).tolist()))
    return "\n".join(texts)


def load_without_private_file(path):
    copy = shutil.copy(path, path.with_name("received.pkin"))
    with pytest.warns(UserWarning, match="Loaded the masked model"):
        return pk.load(copy)


@pytest.fixture(scope="module")
def model():
    return pk.Limestone(3, threshold=0.001, random_state=0).fit(make_tensor())


@pytest.fixture
def path(model, tmp_path):
    pk.save(model, tmp_path / "model.pkin")
    return tmp_path / "model.pkin"


@pytest.mark.parametrize("dtype", [str, "category"])
@pytest.mark.parametrize("is_held", [False, True])
def test_save_writes_rare_text_only_to_private_file(model, tmp_path, dtype, is_held):
    held = pk.hold(model).assign(label="SECRET label") if is_held else None
    fitted = pk.Limestone(3, threshold=0.001, held=held, random_state=0).fit(make_tensor(dtype))
    pk.save(fitted, tmp_path / "model.pkin")
    shared, private = (read_members(tmp_path / f"model.pkin{end}") for end in ("", ".private"))
    for text in "SECRET of 10", "SECRET of 1 name", "SECRET diagnosis", "colchicine":
        assert text in private
    assert "SECRET" not in shared and "colchicine" not in shared
    assert "of 11 name" in shared and "metformin name" in shared


def test_masked_factors_give_no_exact_or_small_count(model, path):
    def reconstruct_orders(fitted):
        orders = fitted.code_factors_["medication"] * fitted.weights_
        return pd.DataFrame(orders, fitted.axes_["medication"].index).round()

    exact = reconstruct_orders(model)
    assert exact.loc[["metformin", "insulin"], :1].to_numpy().tolist() == [[123, 0], [47, 3]]
    masked = load_without_private_file(path)
    assert not {123, 47, 77, 11, 3} & set(reconstruct_orders(masked).to_numpy().ravel())
    assert masked.weights_.tolist() == [180, 90, 0]
    assert masked.summary_["patients"].tolist() == [125, 75]
    assert masked.summary_["prevalence"].tolist() == [125 / 205, 75 / 205]
    assert masked.summary_["label"].equals(model.summary_["label"][:2])


def test_masked_model_is_identical_for_two_small_counts():
    def mask_with_insulin_patients(patient_count):
        tensor = make_tensor()
        counts = tensor.counts.toarray()
        counts[120:123, 1, 3] = np.arange(3) < patient_count
        tensor = pk.CountTensor(counts, None, tensor.axes)
        return mask_model(pk.Limestone(3, random_state=0).fit(tensor))

    first, second = mask_with_insulin_patients(1), mask_with_insulin_patients(3)
    np.testing.assert_equal(first.code_factors_, second.code_factors_)
    pd.testing.assert_frame_equal(first.summary_, second.summary_)


@given(st.integers(0, 1000))
def test_mask_model_keeps_only_groups_of_11(seed):
    rng = np.random.default_rng(seed)
    counts = rng.poisson(np.outer(rng.random(3) ** 3, rng.random(4) ** 3) * 3, (40, 3, 4))
    counts[0, 0, 0] = rng.integers(1, 200)
    codes = {"diagnosis": list("abc"), "medication": list("wxyz")}
    tensor = pk.CountTensor(counts, None, {mode: pd.Series(c, c) for mode, c in codes.items()})
    fitted = pk.Limestone(3, solver="cp-apr", max_iter=10, random_state=0).fit(tensor)
    if (masked := mask_model(fitted)) is None:
        return
    cells = tensor.to_frame()
    for mode, names in masked.axes_.items():
        assert cells.groupby(mode)["patient_id"].nunique()[names.index].min() >= 11
        np.testing.assert_allclose(masked.code_factors_[mode].sum(axis=0), 1)
    source = fitted.summary_.loc[masked.summary_.index]
    assert source["patients"].min() >= 11 and not source["one_patient"].any()
    assert not (masked.summary_["patients"] % 5).any()


def test_load_with_private_file_gives_identical_results(model, path):
    loaded, tensor = pk.load(path), make_tensor()
    for method in "transform", "membership", "score":
        np.testing.assert_equal(getattr(loaded, method)(tensor), getattr(model, method)(tensor))
    assert loaded.unseen(tensor).empty and loaded.summary_.equals(model.summary_)
    assert stat.S_IMODE(Path(f"{path}.private").stat().st_mode) == 0o600


def test_masked_model_scores_and_holds_with_withheld_codes_as_unseen(model, path):
    masked, tensor = load_without_private_file(path), make_tensor()
    expected = {"SECRET diagnosis", "SECRET of 10", "SECRET of 1", "colchicine"}
    assert set(masked.unseen(tensor)["code"]) == expected
    with pytest.warns(UserWarning, match="has not seen"):
        counts = masked.transform(tensor)
    np.testing.assert_allclose(counts[10:197], model.transform(tensor)[10:197], atol=0.1)
    refit = pk.Limestone(3, held=pk.hold(masked), random_state=0).fit(tensor)
    assert refit.summary_["held"].tolist() == ["fixed", "fixed", "free"]


def test_masked_model_of_unlabeled_array_keeps_its_shape(tmp_path):
    counts = make_tensor().counts.toarray()
    pk.save(pk.Limestone(3, random_state=0).fit(counts), tmp_path / "model.pkin")
    masked = load_without_private_file(tmp_path / "model.pkin")
    assert masked.transform(counts).shape == (203, 3)
    assert set(masked.phenotypes_["code"]) == {"0", "1", "3", "6"}


def test_save_of_loaded_model_keeps_both_parts(model, path):
    pk.save(pk.load(path), path)
    assert "SECRET" not in read_members(path)
    assert pk.load(path).phenotypes_.equals(model.phenotypes_)
    masked = load_without_private_file(path)
    pk.save(masked, path)
    assert not Path(f"{path}.private").exists()
    np.testing.assert_equal(pk.load(path).code_factors_, masked.code_factors_)


@pytest.mark.parametrize("source", ["format 1", "toy"])
def test_save_of_unshareable_model_writes_only_private_content(source, tmp_path):
    toy = pk.Limestone(1).fit([[[3, 1]]])
    unmasked = toy if source == "toy" else pk.load(FORMATS / "1" / "Limestone.pkin")
    with pytest.warns(UserWarning, match="Nothing of this model is shareable"):
        pk.save(unmasked, path := tmp_path / "model.pkin")
    assert pk.load(path).phenotypes_.equals(unmasked.phenotypes_)
    assert len(read_members(path)) < 150
    Path(f"{path}.private").unlink()
    with pytest.raises(pk.InputError, match=r"model\.pkin\.private"):
        pk.load(path)


def test_load_refuses_private_file_of_another_save(model, path):
    pk.save(model, other := path.with_name("other.pkin"))
    shutil.copy(other, path)
    with pytest.raises(pk.InputError, match="was not saved with"):
        pk.load(path)
    assert pk.load(f"{path}.private").phenotypes_.equals(model.phenotypes_)


def test_save_of_another_kind_removes_private_file(path):
    pk.save(baselines.MajorityClass().fit([[["a"]], [["b"]]], [0, 1]), path)
    assert list(path.parent.iterdir()) == [path]


def test_failed_save_keeps_both_files(model, path, monkeypatch):
    before = {file: file.read_bytes() for file in path.parent.iterdir()}
    write_archive = storage._write_archive

    def fail_on_shareable_file(*arguments, **fields):
        write_archive(*arguments, **fields)
        if fields["role"] == "shareable":
            raise OSError("disk full")

    monkeypatch.setattr(storage, "_write_archive", fail_on_shareable_file)
    with pytest.raises(OSError, match="disk full"):
        pk.save(model, path)
    assert {file: file.read_bytes() for file in path.parent.iterdir()} == before


def test_format_2_shareable_file_loads_alone(tmp_path):
    path = Path(shutil.copy(FORMATS / "2" / "Limestone.pkin", tmp_path))
    masked = load_without_private_file(path)
    assert masked.is_masked_ and masked.held is None and len(masked.phenotypes_)
