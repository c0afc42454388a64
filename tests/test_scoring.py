import io
import re
import zipfile
from functools import partial

import numpy as np
import pandas as pd
import pytest

import phenokin as pk
from phenokin.cli import main
from phenokin.similarity.baselines import LogisticRegression

PAIRS = [("E11.9", "metformin"), ("I10", "lisinopril"), ("J45.909", "albuterol")]
PAIRS += [("I50.9", "furosemide"), ("E78.5", "atorvastatin")]
GROUPS = pd.DataFrame(
    [("diagnosis", "E", "metabolic"), ("diagnosis", "I", "heart"), ("drug", "metformin", "sugar")],
    columns=["kind", "code", "group"],
).assign(code=["E00-E89", "I00-I99", "metformin"])


def make_orders(seed, patient_count=80):
    rng = np.random.default_rng(seed)
    size = 12 * patient_count
    orders = pd.DataFrame(
        [PAIRS[n] for n in rng.integers(5, size=size)], None, ["diagnosis", "drug"]
    )
    return orders.assign(
        patient_id=[f"{n:03}" for n in rng.integers(patient_count, size=size)],
        date=pd.Timestamp("2018-01-01") + pd.to_timedelta(rng.integers(1_400, size=size), "D"),
    )


def make_records(seed, **tables):
    orders = make_orders(seed)
    diagnoses = orders[["patient_id", "date", "diagnosis"]].rename(columns={"diagnosis": "code"})
    return pk.Records(diagnoses, orders, **tables)


def fit_and_reload(model, tmp_path, *data):
    pk.save(model.fit(*data), tmp_path / "model.pkin")
    return pk.load(tmp_path / "model.pkin")


def sum_phenotypes(scores):
    return scores.filter(regex=r"^phenotype_\d").sum(axis=1)


@pytest.fixture(scope="module")
def records():
    return make_records(0)


@pytest.fixture(scope="module")
def new_records():
    return make_records(1)


def create_limestone():
    return pk.Limestone(3, solver="cp-apr", max_iter=5, random_state=0)


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"group_diagnoses": "category", "group_drugs": "class", "exclude_drugs": ["albuterol"]},
        {"group_diagnoses": {"icd10:E11": "sugar"}, "group_drugs": None},
        {"group_diagnoses": GROUPS, "group_drugs": GROUPS},
    ],
)
def test_scores_equal_transform_of_features_built_by_hand(
    records, new_records, tmp_path, arguments
):
    selection = {"codes": ["E11"], "window_end_days": 200, "exclude_codes": ["I50"]}
    tensor = pk.count_tensor(records, pk.select_cohort(records, **selection), **arguments)
    model = fit_and_reload(create_limestone(), tmp_path, tensor)
    cohort = pk.select_cohort(new_records, **selection)
    expected = model.transform(pk.count_tensor(new_records, cohort, **arguments))
    scores = pk.score_patients(model, new_records)
    assert scores.index.tolist() == cohort.labels.index.tolist()
    np.testing.assert_array_equal(scores.drop(columns="has_records"), expected)


def test_groups_of_training_records_replace_those_of_new_records(new_records, tmp_path):
    model = fit_and_reload(
        create_limestone(), tmp_path, pk.count_tensor(make_records(0, groups=GROUPS))
    )
    assert {"sugar", "Albuterol"} <= set(model.axes_["medication"].index)
    expected = model.transform(pk.count_tensor(make_records(1, groups=GROUPS)))
    other_groups = make_records(1, groups=GROUPS.assign(group="other"))
    for source in new_records, other_groups:
        np.testing.assert_array_equal(pk.score_patients(model, source).iloc[:, :3], expected)


def test_window_washout_and_hidden_codes_apply_at_any_date(records, new_records, tmp_path):
    cohort = pk.cohort_at(records, "2021-01-01")
    cohort.codes, cohort.washout_days = ("I50",), 30
    tensor = pk.count_tensor(records, cohort, window_days=400)
    model = fit_and_reload(create_limestone(), tmp_path, tensor)
    orders = make_orders(1)
    last_date = orders["date"].max() + pd.Timedelta(days=1)
    for date, scores in [
        (last_date, pk.score_patients(model, new_records)),
        ("2020-06-01", pk.score_patients(model, new_records, date="2020-06-01")),
        (
            "2020-06-01",
            pk.score_patients(model, new_records, pk.cohort_at(new_records, "2020-06-01")),
        ),
    ]:
        days = (pd.Timestamp(date) - orders["date"]).dt.days
        kept = orders[(days <= 400) & (days > 30) & (orders["diagnosis"] != "I50.9")]
        expected = (
            kept.drop_duplicates().groupby("patient_id").size().reindex(scores.index).fillna(0)
        )
        np.testing.assert_allclose(sum_phenotypes(scores), expected, atol=1e-3)
        assert scores["has_records"].tolist() == (expected > 0).tolist()


def test_date_keeps_whole_history_and_selects_only_earlier_cases(records, new_records):
    orders = make_orders(1).drop_duplicates().query("date < '2021-06-01'")
    model = create_limestone().fit(pk.count_tensor(records))
    scores = pk.score_patients(model, new_records, date="2021-06-01")
    expected = orders.groupby("patient_id").size().reindex(scores.index).fillna(0)
    np.testing.assert_allclose(sum_phenotypes(scores), expected, atol=1e-3)
    model.fit(pk.count_tensor(records, pk.select_cohort(records, ["E11"])))
    cases = orders.query("diagnosis == 'E11.9' and date < '2018-06-01'")["patient_id"]
    scores = pk.score_patients(model, new_records, date="2018-06-01")
    assert set(scores.index) == set(cases)
    onsets = orders.query("diagnosis == 'E11.9'").groupby("patient_id")["date"].min()
    kept = orders[orders["date"].between(orders["patient_id"].map(onsets), "2018-05-31")]
    expected = kept.groupby("patient_id").size()[scores.index]
    np.testing.assert_allclose(sum_phenotypes(scores), expected, atol=1e-3)


def test_classifier_gives_probabilities_by_patient(records, new_records, tmp_path):
    visits = pk.visit_sequences(records, group_diagnoses="ccs")
    labels = np.where(visits.n_visits > 12, "many", "few")
    model = fit_and_reload(LogisticRegression(), tmp_path, visits, labels)
    new_visits = pk.visit_sequences(new_records, group_diagnoses="ccs")
    scores = pk.score_patients(model, new_records)
    assert scores["prediction"].tolist() == model.predict(new_visits).tolist()
    np.testing.assert_array_equal(scores["probability_many"], model.predict_proba(new_visits)[:, 1])


@pytest.mark.parametrize("model", [create_limestone(), pk.PhenotypeSpace(n_phenotypes=2)], ids=str)
def test_pandas_output_is_indexed_by_patient_id(records, model):
    tensor = pk.count_tensor(records)[::-2]
    model.set_output(transform="pandas")
    for output in model.fit_transform(tensor), model.transform(tensor):
        assert output.index.tolist() == tensor.patient_ids.tolist()
        assert output.index.name == "patient_id"


def test_model_without_settings_is_refused(records):
    model = create_limestone().fit(pk.count_tensor(records).counts)
    for value, message in [(model, "does not record"), (pk.Limestone(), "not fitted"), (3, "int")]:
        with pytest.raises(pk.InputError, match=message):
            pk.score_patients(value, records)


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet"])
def test_score_command_writes_private_file_with_text_ids(records, tmp_path, suffix):
    source, output = tmp_path / "extract", tmp_path / f"scores.{suffix}"
    source.mkdir()
    make_orders(1).to_csv(source / "medications.csv", index=False)
    model = fit_and_reload(create_limestone(), tmp_path, pk.count_tensor(records))
    command = ["score", str(tmp_path / "model.pkin"), str(source), "--out"]
    assert main([*command, str(source / "medications.csv")]) == 1
    assert main([*command, str(output)]) == 0
    read_table = {"csv": pd.read_csv, "xlsx": partial(pd.read_excel, engine="openpyxl")}.get(suffix)
    table = read_table(output, dtype={"patient_id": str}) if read_table else pd.read_parquet(output)
    expected = pk.score_patients(model, pk.read(source))
    pd.testing.assert_frame_equal(table.set_index("patient_id"), expected, check_dtype=False)
    assert output.stat().st_mode & 0o077 == 0


def test_saved_cohort_equals_original(records, tmp_path):
    with pytest.warns(UserWarning, match="not in the records"):
        listed = pk.select_cohort(records, patient_ids=["007", "008", "x"], window_end_days=9)
    matched = pk.case_control(records, ["I50"], min_observation_days=0, sampling="paper")
    for cohort in listed, matched:
        pk.save(cohort, tmp_path / "cohort.pkin")
        loaded = pk.load(tmp_path / "cohort.pkin")
        for name, value in vars(cohort).items():
            actual = getattr(loaded, name)
            assert value.equals(actual) if hasattr(value, "equals") else value == actual, name
    assert (tmp_path / "cohort.pkin").stat().st_mode & 0o077 == 0


def make_unlinked_records(seed, patient_count, **tables):
    orders = make_orders(seed, patient_count)
    orders["date"] = orders["date"].dt.to_period("Y").dt.start_time
    orders.loc[0, ["diagnosis", "drug"]] = "B20", "zidovudine"
    diagnoses = orders[["patient_id", "date", "diagnosis"]].rename(columns={"diagnosis": "code"})
    return pk.Records(diagnoses, orders.drop(columns="diagnosis"), **tables)


def test_saved_indications_are_applied_and_not_refitted(tmp_path):
    tensor = pk.count_tensor(make_unlinked_records(0, 200))
    model = fit_and_reload(create_limestone(), tmp_path, tensor)
    new_records = make_unlinked_records(1, 5)
    expected = model.transform(pk.count_tensor(new_records, indications=tensor.indications))
    np.testing.assert_array_equal(pk.score_patients(model, new_records).iloc[:, :3], expected)
    assert not np.allclose(model.transform(pk.count_tensor(new_records)), expected)


@pytest.mark.filterwarnings("ignore:Loaded the masked", "ignore:Left out the orders")
def test_shareable_file_scores_patients_and_names_no_rare_code(tmp_path):
    rare = pd.DataFrame([("diagnosis", "B20", "HIV"), ("drug", "zidovudine", "antiretroviral")])
    groups = pd.concat([GROUPS, rare.set_axis(GROUPS.columns, axis=1)])
    records = make_unlinked_records(0, 200, groups=groups)
    whole = fit_and_reload(create_limestone(), tmp_path, pk.count_tensor(records))
    (tmp_path / "model.pkin.private").rename(tmp_path / "private.pkin")

    def find_rare_names(path):
        with zipfile.ZipFile(path) as archive:
            tables = [n for n in archive.namelist() if n.endswith(".parquet")]
            text = "".join(pd.read_parquet(io.BytesIO(archive.read(n))).to_csv() for n in tables)
            text += archive.read("model.json").decode()
        return set(re.findall("b20|hiv|zidovudine|antiretroviral", text.lower()))

    assert len(find_rare_names(tmp_path / "private.pkin")) == 4
    assert not find_rare_names(tmp_path / "model.pkin")
    scores = pk.score_patients(pk.load(tmp_path / "model.pkin"), records)
    expected = pk.score_patients(whole, records)
    np.testing.assert_allclose(
        sum_phenotypes(scores)[1:].mean(), sum_phenotypes(expected).mean(), 0.02
    )


def test_patient_index_scores_repeat_the_training_cohort_and_window():
    records = make_records(0)
    cohort = pk.select_cohort(records, ["E11"], window_end_days=180)
    index = pk.PatientIndex(max_epochs=0, random_state=0).fit(records, cohort)
    scores = pk.score_patients(index, records)
    assert scores.index.tolist() == cohort.labels.index.tolist()
    np.testing.assert_allclose(scores, index.vectors_, atol=1e-5)


def test_hidden_codes_apply_to_new_records_without_a_cohort():
    records = make_records(0)
    cohort = pk.select_cohort(records, window_start_days=None, exclude_codes=["E11"])
    index = pk.PatientIndex(max_epochs=0, group_diagnoses=GROUPS, random_state=0)
    index.fit(records, cohort)
    np.testing.assert_allclose(index.transform(records), index.vectors_, atol=1e-5)


def test_cohort_without_window_gets_length_of_training_window(records, new_records):
    cohort = pk.select_cohort(records, ["E11"], window_end_days=99)
    model = create_limestone().fit(pk.count_tensor(records, cohort))
    scores = pk.score_patients(model, new_records, pk.cohort_at(new_records, "2020-06-01"))
    orders = make_orders(1).drop_duplicates()
    kept = orders[(pd.Timestamp("2020-06-01") - orders["date"]).dt.days.between(1, 100)]
    expected = kept.groupby("patient_id").size().reindex(scores.index).fillna(0)
    np.testing.assert_allclose(sum_phenotypes(scores), expected, atol=1e-3)


def test_patients_without_any_order_in_window_are_scored_as_empty(records, new_records):
    model = create_limestone().fit(pk.count_tensor(records))
    scores = pk.score_patients(model, new_records, date="2001-01-01")
    assert len(scores) == new_records.n_patients
    assert not scores.any(axis=None)


def test_model_of_diagnoses_alone_ignores_medications(records, new_records):
    diagnoses_only = pk.Records(new_records.diagnoses)
    model = create_limestone().fit(pk.count_tensor(pk.Records(records.diagnoses)))
    pd.testing.assert_frame_equal(
        pk.score_patients(model, new_records), pk.score_patients(model, diagnoses_only)
    )
    with pytest.raises(pk.InputError, match="records have none"):
        pk.score_patients(model.fit(pk.count_tensor(records)), diagnoses_only)
