"""Check the full-size simulation with naive implementations of the papers' cohort rules."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split

# Code prefixes, then Table 1's patients, visits per patient and events per patient.
TABLE_1 = {
    "diabetes": (("250",), 3214, 22.52, 50.07),
    "obesity": (("278.0",), 3441, 30.34, 63.23),
    "copd": (("491", "492", "496"), 2873, 21.14, 47.65),
}


def add_patient_index(table):
    return table.assign(patient=table["patient_id"].cat.codes)


def build_log_count_matrix(patients, *columns):
    blocks = []
    for column in columns:
        indices = patients.to_numpy(np.int32), pd.factorize(column)[0].astype(np.int32)
        blocks.append(sparse.csr_array((np.ones(len(column)), indices), shape=(10**5, 5000)))
    return sparse.hstack(blocks, format="csr").log1p()


@pytest.fixture(scope="module")
def diagnoses(full_system):
    return add_patient_index(full_system.tables["diagnoses"])


@pytest.fixture(scope="module")
def case_dates(full_system, diagnoses):
    coded = diagnoses[diagnoses["code"].str.startswith("428")]
    dates = coded.query("setting == 'outpatient'").groupby("patient")["date"].nunique()
    orders = add_patient_index(full_system.tables["medications"])
    linked = orders["patient"][orders["diagnosis"].str.startswith("428")].value_counts()
    cases = dates.index[(dates >= 2) | (linked.reindex(dates.index) >= 2)]
    return coded.groupby("patient")["date"].min()[cases]


@pytest.fixture(scope="module")
def index_dates(full_system, diagnoses, case_dates):
    patients = full_system.tables["patients"]
    stratum = patients.groupby(["sex", "clinic", patients["birth_year"] // 5]).ngroup()
    non_cases = stratum.drop(case_dates.index)
    pools = {key: pool.to_numpy() for key, pool in non_cases.groupby(non_cases).groups.items()}
    first, last = diagnoses.groupby("patient")["date"].agg(["min", "max"]).to_numpy().T
    rng, dates = np.random.default_rng(0), case_dates.to_dict()
    for key, date in zip(stratum[case_dates.index], case_dates.to_numpy(), strict=True):
        pool = pools[key]
        for control in rng.permutation(pool[(first[pool] <= date) & (date <= last[pool])])[:10]:
            dates.setdefault(control, date)
    return pd.Series(dates)


@pytest.fixture(scope="module")
def window_orders(full_system, index_dates):
    orders = add_patient_index(full_system.tables["medications"])
    days = (orders["patient"].map(index_dates) - orders["date"]).dt.days
    orders = orders[days.between(1, 730) & ~orders["diagnosis"].str.startswith("428")]
    group = full_system.tables["groups"].set_index("code")["group"]
    return orders.assign(diagnosis=orders["diagnosis"].map(group), drug=orders["drug"].map(group))


@pytest.fixture(scope="module")
def histories(diagnoses):
    """Diagnoses before onset, for patients with exactly one of the diseases, confirmed."""
    onsets = []
    for disease, (prefixes, *_) in TABLE_1.items():
        coded = diagnoses[diagnoses["code"].str.startswith(prefixes)].drop_duplicates("visit_id")
        dates = coded.groupby("patient")["date"]
        is_confirmed = (dates.diff(2).dt.days <= 365).groupby(coded["patient"]).any()
        onsets.append(
            pd.DataFrame({"disease": disease, "onset": dates.min(), "is_confirmed": is_confirmed})
        )
    onsets = pd.concat(onsets)
    cohort = onsets[onsets["is_confirmed"] & ~onsets.index.duplicated(keep=False)]
    before = diagnoses[diagnoses["date"] < diagnoses["patient"].map(cohort["onset"])]
    return before.join(cohort["disease"], on="patient")


def test_default_simulation_is_unchanged(full_system):
    # Every stored result depends on these records, and must be regenerated if they change.
    tables = full_system.tables
    assert (
        repr(full_system)
        == "HealthSystem(54,000 patients, 3,566,764 diagnoses, 3,139,651 medications)"
    )
    assert (tables["diagnoses"]["code"] == "780.4").sum() == 15_056
    assert (tables["medications"]["drug"] == "furosemide").sum() == 24_470


def test_heart_failure_cohort_matches_paper_size(case_dates, index_dates, window_orders):
    assert len(case_dates) == pytest.approx(4626, rel=0.1)
    assert len(index_dates) - len(case_dates) == pytest.approx(27189, rel=0.1)
    assert (window_orders["diagnosis"].nunique(), window_orders["drug"].nunique()) == (169, 471)
    assert len(window_orders) < 0.01 * len(index_dates) * 169 * 471


def test_case_definition_excludes_near_misses(full_system, case_dates):
    course = full_system.truth["outcomes"]["heart_failure"]
    assert course.value_counts().min() > 100
    cases = course.index[course.isin(["repeated_codes", "one_code_two_orders"])]
    assert list(case_dates.index) == list(cases)


@pytest.mark.parametrize("disease", TABLE_1)
def test_disease_cohort_matches_table_1(histories, disease):
    rows = histories[histories["disease"] == disease]
    patients = rows["patient"].nunique()
    actual = patients, rows["visit_id"].nunique() / patients, len(rows) / patients
    assert actual == pytest.approx(TABLE_1[disease][1:], rel=0.1)


def test_disease_cohort_vocabulary_matches_paper_size(histories):
    patients = histories.groupby("code")["patient"].nunique()
    is_retained = patients.between(5, 0.9 * histories["patient"].nunique())
    assert is_retained.sum() == pytest.approx(3852, rel=0.1)


def test_disease_cohorts_contain_only_incident_patients(full_system, histories):
    course = full_system.truth["outcomes"]["course"]
    assert course.value_counts().min() > 500
    in_cohort = course.index.isin(histories["patient"])
    assert set(course[in_cohort]) == {"incident"}
    assert in_cohort[course == "incident"].mean() > 0.95


def test_heart_failure_auc_is_in_calibrated_range(case_dates, index_dates, window_orders):
    counts = build_log_count_matrix(
        window_orders["patient"], window_orders["diagnosis"], window_orders["drug"]
    )
    labels = index_dates.index.isin(case_dates.index)
    train, test, train_labels, test_labels = train_test_split(
        counts[index_dates.index], labels, test_size=0.5, stratify=labels, random_state=0
    )
    model = LogisticRegression(alpha=10, l1_ratio=1, solver="newton-cd")
    assert (
        0.68
        <= roc_auc_score(test_labels, model.fit(train, train_labels).decision_function(test))
        <= 0.74
    )


def test_disease_accuracy_is_in_calibrated_range(histories):
    labels = histories.groupby("patient")["disease"].first()
    counts = build_log_count_matrix(histories["patient"], histories["code"])[labels.index]
    train, test, train_labels, test_labels = train_test_split(
        counts, labels, stratify=labels, random_state=0
    )
    assert (
        0.65
        <= LogisticRegression(alpha=20).fit(train, train_labels).score(test, test_labels)
        <= 0.75
    )
