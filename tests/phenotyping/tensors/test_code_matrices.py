"""Coupled matrices and tensors of diagnoses alone, against counts made with pandas."""

import numpy as np
import pandas as pd
import pytest

import data_synth
import phenokin as pk
from phenokin.errors import InputError
from phenokin.phenotyping.perturbation import perturb_tensor
from phenokin.records import Cohort
from phenokin.report.masking import Mask
from phenokin.report.phenotypes import build_phenotype_table
from phenokin.runs.study import read_study

SOURCES = ["procedures", "labs"]


@pytest.fixture(scope="module")
def system():
    return data_synth.simulate(500, seed=3, procedures_and_labs=True)


@pytest.fixture(scope="module")
def records(system):
    return pk.Records(**system.tables)


@pytest.fixture(scope="module")
def tensor(records):
    return pk.count_tensor(records, coupled=SOURCES)


def collect_counts(matrix):
    return {(patient, code): count for patient, code, count in matrix.to_frame().to_numpy()}


def count_visits(rows):
    rows = rows[["patient_id", "code", "visit_id"]].astype(str).drop_duplicates()
    return rows.groupby(["patient_id", "code"]).size().to_dict()


def select_abnormal_results(labs):
    directions = np.select(
        [labs["value"] < labs["low"], labs["value"] > labs["high"]], [", low", ", high"], ""
    )
    return labs.assign(code=labs["code"].astype(str) + directions)[directions != ""]


def test_coupled_matrices_count_each_code_once_a_visit(system, records, tensor):
    labs = select_abnormal_results(system.tables["labs"])
    assert collect_counts(tensor.coupled["lab"]) == count_visits(labs)
    assert tensor.marginal("lab").sum() < len(labs)
    assert tensor.coupled["lab"].orders_left_out == len(system.tables["labs"]) - len(labs)
    assert collect_counts(tensor.coupled["procedure"]) == count_visits(system.tables["procedures"])
    assert (tensor.matrix != pk.count_tensor(records).matrix).nnz == 0


def test_coupled_matrices_obey_the_cohorts_window(system, records):
    cohort = pk.case_control(records, ["428"])
    tensor = pk.count_tensor(records, cohort, window_days=400, coupled=SOURCES)
    labs = select_abnormal_results(system.tables["labs"])
    index_dates = cohort.index_dates.reindex(labs["patient_id"].astype(str)).to_numpy()
    days_before = (index_dates - labs["date"]).dt.days
    in_window = labs[(days_before > cohort.washout_days) & (days_before <= 400)]
    expected = count_visits(in_window)
    assert expected and collect_counts(tensor.coupled["lab"]) == expected


def build_records(labs, diagnoses=(), dated=True):
    tables = {
        "diagnoses": pd.DataFrame(
            [("2020-01-01", "I10", None), *diagnoses], columns=["date", "code", "visit_id"]
        ),
        "labs": pd.DataFrame(labs, columns=["date", "code", "flag", "visit_id"]),
    }
    dropped = [] if dated else ["date"]
    return pk.Records(
        **{name: rows.assign(patient_id="a").drop(columns=dropped) for name, rows in tables.items()}
    )


def count_labs(records, cohort=None):
    matrix = pk.count_tensor(records, cohort, coupled=["labs"]).coupled["lab"]
    return {code: count for (_, code), count in collect_counts(matrix).items()}


def build_cohort(index_date):
    labels = pd.Series([1], ["a"])
    dates = pd.Series(pd.to_datetime([index_date]), ["a"])
    return Cohort(labels, dates, pd.DataFrame(), codes=("I50",))


def test_labs_of_the_stay_that_ends_in_a_hidden_code_are_left_out():
    labs = [
        ("2020-02-01", "Sodium", "L", "v1"),
        ("2020-06-01", "BNP", "H", "v2"),  # The stay is coded at discharge, after the lab.
        ("2020-06-01", "Troponin", "H", None),
    ]
    records = build_records(labs, [("2020-06-09", "I50.9", "v2")])
    assert count_labs(records, build_cohort("2020-06-09")) == {"Sodium, low": 1}
    assert len(count_labs(records)) == 3


def test_labs_on_the_day_of_a_hidden_code_are_left_out_without_an_index_date():
    labs = [("2020-02-01", "Sodium", "L", None), ("2020-06-09", "BNP", "H", None)]
    records = build_records(labs, [("2020-06-09", "I50.9", None)])
    assert count_labs(records, build_cohort(None)) == {"Sodium, low": 1}


def test_undated_labs_stay_for_a_case_so_that_their_absence_reveals_nothing():
    records = build_records([("", "Sodium", "L", None)], [("", "I50.9", None)], dated=False)
    assert count_labs(records, build_cohort(None)) == {"Sodium, low": 1}


def test_labs_without_a_visit_id_count_once_for_each_run_of_days():
    dates = [*pd.date_range("2020-02-01", periods=100), pd.Timestamp("2020-09-01")]
    labs = [(f"{date:%F}", "Creatinine", "H", None) for date in dates for _ in range(2)]
    assert count_labs(build_records(labs)) == {"Creatinine, high": 2}


def test_labs_are_named_by_direction_and_normal_results_are_not_counted():
    flags = {"Sodium": "L", "SODIUM": "H", "Culture": "abnormal", "Urea": "N", "Iron": None}
    labs = [("2020-02-01", name, flag, "v1") for name, flag in flags.items()]
    expected = {"SODIUM, low": 1, "SODIUM, high": 1, "Culture, abnormal": 1}
    assert count_labs(build_records(labs)) == expected


def test_labs_with_no_range_or_flag_warn():
    with pytest.warns(UserWarning, match="No lab result has a reference range or a flag"):
        assert count_labs(build_records([("2020-02-01", "Sodium", None, "v1")])) == {}


@pytest.mark.parametrize(
    ("coupled", "message"),
    [(["lab"], "must be one of .*'lab'"), (["procedures"], "no such table"), (3, "not 3")],
)
def test_coupled_rejects_an_unknown_or_absent_table(coupled, message):
    with pytest.raises(InputError, match=message):
        pk.count_tensor(build_records([("2020-02-01", "Sodium", "L", "v1")]), coupled=coupled)


def test_study_file_sets_coupled(tmp_path, records):
    (tmp_path / "study.yml").write_text("count_tensor:\n  coupled: [labs, procedures]\n")
    settings = read_study(tmp_path / "study.yml")["count_tensor"]
    assert list(pk.count_tensor(records, **settings).coupled) == ["procedure", "lab"]


def test_diagnoses_alone_give_a_matrix_that_equals_the_coupled_conditions(system, records):
    diagnoses, groups = system.tables["diagnoses"], system.tables["groups"]
    alone = pk.count_tensor(pk.Records(diagnoses, groups=groups), keep_routine=True)
    codes = diagnoses["code"].astype(str).map(groups.set_index("code")["group"])
    expected = count_visits(diagnoses.assign(code=codes))
    assert list(alone.axes) == ["diagnosis"]
    assert collect_counts(alone) == expected
    coupled = pk.count_tensor(records, coupled=["diagnoses"], keep_routine=True).coupled
    assert collect_counts(coupled["condition"]) == expected


def test_diagnoses_alone_hide_the_cohorts_codes():
    records = build_records([], [("2020-06-09", "I50.9", None)])
    assert pk.count_tensor(records, build_cohort(None)).axes["diagnosis"].tolist() == [
        "Essential hypertension"
    ]


@pytest.mark.parametrize("seed", range(3))
def test_coupled_matrices_follow_a_selection_of_patients(tensor, seed):
    rows = np.random.default_rng(seed).integers(len(tensor), size=40)
    selection = tensor[rows, ...]
    occupied, (patients, *indices) = selection.occupied()
    for mode, codes in zip(tensor.all_axes, indices, strict=True):
        expected = tensor.marginal(mode).toarray()[rows]
        np.testing.assert_array_equal(selection.marginal(mode).toarray(), expected)
        np.testing.assert_array_equal(
            occupied.marginal(mode).toarray(), expected[patients][:, codes]
        )
        frame = selection.to_frame()
        assert frame.loc[frame[mode].notna(), "count"].sum() == expected.sum()
    assert selection.settings is tensor.settings
    assert list(perturb_tensor(selection, 0.1).coupled) == ["procedure", "lab"]


@pytest.mark.parametrize(
    ("coupled", "message"),
    [
        ({"vitals": np.ones((2, 1))}, "coupled mode must be one of"),
        ({"lab": np.ones((3, 1))}, r"must have shape \(2, n_codes\)"),
        ({"lab": pk.CountTensor(np.ones((2, 1)), ["b", "a"])}, "patient_ids"),
        ({"lab": -np.ones((2, 1))}, "negative"),
    ],
)
def test_count_tensor_rejects_an_invalid_coupled_matrix(coupled, message):
    with pytest.raises(InputError, match=message):
        pk.CountTensor(np.ones((2, 1, 1)), ["a", "b"], coupled=coupled)


@pytest.fixture(scope="module")
def model(tensor):
    return pk.Limestone(12, random_state=0).fit(tensor)


def test_coupled_model_scores_records_as_before_after_saving(tmp_path, records, tensor, model):
    pk.save(model, tmp_path / "model.pkin")
    scores = pk.score_patients(pk.load(tmp_path / "model.pkin"), records)
    np.testing.assert_allclose(scores.filter(like="phenotype"), model.transform(tensor))


def test_shared_model_and_page_withhold_a_rare_lab(tmp_path):
    counts, labs = np.zeros((80, 2, 2)), np.zeros((80, 3))
    counts[:40, 0, 0], counts[40:, 1, 1] = 6, 5
    labs[:40, 0], labs[:3, 1], labs[40:44, 0] = 2, 9, 1
    names = pd.Series(["common", "rare", "unused"], ["c", "r", "u"])
    tensor = pk.CountTensor(counts, coupled={"lab": pk.CountTensor(labs, axes={"lab": names})})
    model = pk.Limestone(2, extra_components=False, random_state=0).fit(tensor)
    assert "rare" in model.phenotypes_["name"].tolist()
    table = build_phenotype_table(model, tensor, Mask(active=True))
    assert table["lab"].str.partition()[0].tolist() == ["common", ""]

    pk.save(model, tmp_path / "model.pkin")
    (tmp_path / "model.pkin.private").unlink()
    with pytest.warns(UserWarning, match="Loaded the masked model"):
        shared = pk.load(tmp_path / "model.pkin")
    assert shared.axes_["lab"].tolist() == ["common"]
    assert shared.phenotypes_.query("mode == 'lab'")["phenotype"].tolist() == [0]
    assert (shared.coupled_weights_["lab"] % 5 == 0).all()
    with pytest.warns(UserWarning, match="has not seen"):
        assert (shared.transform(tensor).argmax(axis=1) == (np.arange(80) >= 40)).all()


def test_diagnoses_alone_keep_unrelated_chronic_codes_out_of_one_phenotype():
    rng = np.random.default_rng(0)
    # Codes 0 and 1 share their patients. The other 14 are independent, and repeat over visits.
    has_code = rng.random((4_000, 15)) < np.linspace(0.1, 0.02, 15)
    intensities = has_code * rng.gamma(0.7, 6, has_code.shape)
    model = pk.Limestone(5, random_state=0).fit(rng.poisson(intensities[:, [0, *range(15)]]))
    codes = model.phenotypes_.groupby("phenotype")["code"].agg(set)
    assert [listed for listed in codes if len(listed) > 1] == [{"0", "1"}]
