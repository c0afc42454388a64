"""Observation, matching, outcomes across code systems, labels, and the baseline table."""

import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import phenokin as pk
from phenokin.phenotyping.evaluation import split_cohort
from phenokin.records.cohorts.observation_periods import ObservationPeriods
from phenokin.records.cohorts.outcomes import resolve_outcome
from phenokin.records.terminology import icd
from phenokin.records.terminology.code_sets import KNOWN_DISEASES
from phenokin.report.baseline import format_baseline
from phenokin.report.masking import Mask
from phenokin.similarity.splits import paper_split

START = pd.Timestamp("2010-01-01")


def to_date(days):
    return START + pd.to_timedelta(days, "D")


def make_table(rows, columns="patient_id date code"):
    frame = pd.DataFrame(rows, columns=columns.split())
    return frame.assign(**{name: to_date(frame[name]) for name in frame if name.endswith("date")})


def make_records(coded, control_count=20, **tables):
    """Everyone visits on days 0, 300 and 1200. `coded` maps a patient to further (day, code)."""
    ids = [*coded, *(f"control {n}" for n in range(control_count))]
    rows = [(patient, day, "786.2") for patient in ids for day in (0, 300, 1200)]
    rows += [(patient, *row) for patient, own in coded.items() for row in own]
    return pk.Records(make_table(rows), **tables)


def get_index_days(cohort):
    return (cohort.index_dates - START).dt.days


def get_roles(cohort, *patients):
    return [{1: "case", 0: "control"}.get(cohort.labels.get(patient)) for patient in patients]


def code_twice(code, day=600):
    return [(day, code), (day + 30, code)]


def test_observation_rule_applies_to_cases_and_controls_at_the_same_edge():
    rows = [(f"case {days}", day, "428.0") for days in (364, 365) for day in (500, 900)]
    for days in 364, 365:
        rows += [(f"{role} {days}", 500 - days, "786.2") for role in ("case", "control")]
        rows += [(f"control {days}", 900, "786.2")]
    cohort = pk.case_control(pk.Records(make_table(rows)))
    assert cohort.labels.to_dict() == {"case 365": 1, "control 365": 0}
    assert "Under 365 days of observation before the index date" in set(cohort.attrition["step"])


@pytest.mark.parametrize(("span", "expected"), [(2000, 365), (548, 365), (365, 180), (0, 0)])
def test_default_observation_days_follow_record_span(span, expected):
    records = pk.Records(make_table([("a", 0, "786.2"), ("a", span, "786.2")]))
    assert ObservationPeriods.from_records(records).choose_min_days() == expected


@given(
    st.lists(st.tuples(st.sampled_from("ab"), st.integers(0, 30), st.integers(0, 9)), min_size=1),
    st.integers(0, 40),
)
def test_history_days_equal_naive_count_over_periods(periods, death_day):
    rows = [(patient, start, start + length) for patient, start, length in periods]
    records = pk.Records(
        make_table([("a", 50, "786.2"), ("b", 0, "786.2")]),
        patients=make_table([("a", death_day)], "patient_id death_date"),
        observation_periods=make_table(rows, "patient_id start_date end_date"),
    )
    observation, first_day = (
        ObservationPeriods.from_records(records),
        (START - pd.Timestamp(0)).days,
    )
    for index, patient in enumerate("ab"):
        observed = {d for own, start, end in rows if own == patient for d in range(start, end + 1)}
        expected = [-1]
        for day in range(45):
            is_alive = patient == "b" or day <= death_day
            expected.append(expected[-1] + 1 if day in observed and is_alive else -1)
        days = first_day + np.arange(45)
        assert observation.count_history_days(np.full(45, index), days).tolist() == expected[1:]


def test_observation_period_may_be_open_but_not_inverted():
    periods = pd.DataFrame({"patient_id": ["case", "control 0", "control 1"], "start_date": START})
    periods["end_date"] = [None, "9999-12-31", "2010-06-01"]
    cohort = pk.case_control(
        make_records({"case": code_twice("428.0")}, observation_periods=periods)
    )
    assert cohort.labels.to_dict() == {"case": 1, "control 0": 0}
    with pytest.raises(pk.InputError, match=r"'case' has an end_date, '2009-01-01', before"):
        make_records({}, observation_periods=periods.assign(end_date="2009-01-01"))


@pytest.mark.parametrize(
    ("outcome", "code", "expected"),
    [
        (["428"], "I50.9", "case"),
        (["428"], "I50.810", "case"),
        (["I50"], "428.22", "case"),
        (["428"], "I11.0", None),
        (None, "402.91", None),
        (["427.31$"], "I48.91", "case"),
        (["428.0$"], "I11.0", None),
        (["428"], "I11.9", "control"),
        (["414"], "I25.10", "case"),
        (["414"], "I27.0", "control"),
        (["491"], "J44.1", "case"),
        (["585"], "E11.22", None),
        (["585"], "E11", "control"),
        (["E11"], "250.00", "case"),
        (["E11"], "250.01", "control"),
        (["250", "E11"], "E10.9", None),
        (["278.0"], "278", None),
        (["278.0"], "E55.9", "control"),
    ],
)
@pytest.mark.filterwarnings("ignore:No code in the records")
def test_outcome_is_recognized_in_every_code_system(outcome, code, expected):
    case_code = (outcome or ["428"])[0].rstrip("$")
    records = make_records({"case": code_twice(case_code), "other": code_twice(code, 500)}, 5)
    cohort = pk.case_control(records, outcome)
    assert get_roles(cohort, "case", "other") == ["case", expected]
    features = pk.visit_sequences(
        records, pk.cohort_at(records, "2020-01-01", like=cohort), group_diagnoses=None
    )
    assert (code.replace(".", "") in features.vocabulary) == (expected == "control")


@pytest.mark.parametrize(
    ("disease", "title"),
    [
        ("heart failure", r"(?<!without )(?<!without congestive )heart failure"),
        ("chronic kidney disease", r"(?<!without )chronic kidney disease"),
    ],
)
def test_known_disease_reveals_every_code_whose_official_title_names_it(disease, title):
    rows = [
        ("a", 0, code, version)
        for version in icd.VERSIONS
        for code, name in icd.load_code_names(version).items()
        if re.search(title, name, re.IGNORECASE) and code[0] not in "OPZV"
    ]
    records = pk.Records(make_table(rows, "patient_id date code system"))
    revealing = resolve_outcome(records, KNOWN_DISEASES[disease].codes).revealing
    assert len(revealing) > 30
    assert records.codes["name"][~revealing].tolist() == []


def test_combination_code_ends_window_of_case():
    records = make_records({"case": [(450, "I11.0"), (500, "782.3"), *code_twice("428.0")]})
    cohort = pk.case_control(records)
    assert set(get_index_days(cohort)) == {450}


@pytest.mark.parametrize("order_visit", ["stay", None])
def test_index_stay_reaches_no_feature(order_visit):
    columns = "patient_id date code visit_id"
    rows = [(patient, day, "786.2", None) for patient in "ab" for day in (0, 900)]
    rows += [("a", 495, "786.09", "stay"), ("a", 500, "428.0", "stay"), ("a", 600, "428.0", "next")]
    orders = [("a", 496, "furosemide", "786.09", order_visit), ("a", 0, "codeine", "786.2", None)]
    records = pk.Records(
        make_table(rows, columns), make_table(orders, "patient_id date drug diagnosis visit_id")
    )
    cohort = pk.case_control(records)
    assert set(get_index_days(cohort)) == {495}
    ready = pk.Cohort(cohort.labels, pd.Series(to_date(500), cohort.labels.index), codes=("428",))
    for each in cohort, ready:
        assert pk.count_tensor(records, each).axes["medication"].tolist() == ["Codeine"]
        assert pk.visit_sequences(records, each).vocabulary.index.tolist() == ["7862"]


def test_default_diseases_exclude_overweight_and_include_who_diabetes():
    codes = ["E66.3", "278.02", "E14", "E14.9", "E66", "E66.01", "278.0", "J44.9"]
    records = pk.Records(make_table([(f"{code} patient", 0, code) for code in codes]))
    labels = pk.disease_cohorts(records, min_qualifying=1, min_history=0).labels
    expected = dict.fromkeys(codes[2:4], "diabetes") | dict.fromkeys(codes[4:7], "obesity")
    assert labels.rename(lambda id_: id_.split()[0]).to_dict() == expected | {"J44.9": "copd"}


@pytest.mark.parametrize("others", [None, "PCP", "inpatient"])
def test_one_outpatient_row_does_not_discard_other_cases(others):
    records = make_records({f"case {n}": code_twice("428.0") for n in range(20)}, 40)
    diagnoses = records.diagnoses
    settings = diagnoses["patient_id"].map(lambda id_: "outpatient" if id_ == "case 0" else others)
    assert pk.case_control(pk.Records(diagnoses.assign(setting=settings))).labels.sum() == 20


def write_omop(directory, conditions, **tables):
    concepts = [(1, "SNOMED", "84114007"), (2, "SNOMED", "441481004"), (3, "ICD10CM", "I50.9")]
    concepts += [(4, "SNOMED", "49727002"), (5, "ICD10CM", "J45.909"), (6, "SNOMED", "195967001")]
    patients = {row[0] for row in conditions} | {"control"}
    conditions = conditions + [(id_, day, 4, 0) for id_ in patients for day in (0, 300, 1200)]
    tables["concept"] = pd.DataFrame(
        concepts, columns=["concept_id", "vocabulary_id", "concept_code"]
    ).assign(concept_name="name")
    tables["condition_occurrence"] = make_table(
        conditions,
        "person_id condition_start_date condition_concept_id condition_source_concept_id",
    )
    for name, table in tables.items():
        table.to_csv(directory / f"{name}.csv", index=False)
    return pk.read(directory)


@pytest.mark.parametrize("outcome", [None, ["84114007"], ["I50"]])
def test_omop_outcome_includes_standard_concepts_and_descendants(tmp_path, outcome):
    concepts = {"source": (1, 3), "descendant": (2, 0)}
    conditions = [(id_, day, *ids) for id_, ids in concepts.items() for day in (600, 630)]
    conditions += [("second control", 50, 4, 0)]
    hierarchy = pd.DataFrame({"ancestor_concept_id": [1, 1], "descendant_concept_id": [1, 2]})
    records = write_omop(tmp_path, conditions, concept_ancestor=hierarchy)
    cohort = pk.case_control(records, outcome)
    assert get_roles(cohort, "source", "descendant", "control") == ["case", "case", "control"]
    assert cohort.unmatched == ()
    everything = pk.cohort_at(records, "2020-01-01", like=cohort)
    assert pk.visit_sequences(records, everything).vocabulary.index.tolist() == ["49727002"]


def test_omop_icd_outcome_includes_its_standard_concept(tmp_path):
    concepts = {"source": (6, 5), "standard": (6, 0)}
    conditions = [(id_, day, *ids) for id_, ids in concepts.items() for day in (600, 630)]
    records = write_omop(tmp_path, [*conditions, ("second control", 50, 4, 0)])
    assert get_roles(pk.case_control(records, ["J45"]), "source", "standard") == ["case"] * 2


def test_omop_control_must_be_alive_and_in_an_observation_period(tmp_path):
    conditions = [("case", day, 1, 0) for day in (600, 630)] + [("gap", 0, 4, 0), ("dead", 0, 4, 0)]
    periods = [(id_, 0, 1200) for id_ in ("case", "control", "dead")]
    records = write_omop(
        tmp_path,
        conditions,
        observation_period=make_table(
            [*periods, ("gap", 0, 500), ("gap", 700, 1200)],
            "person_id observation_period_start_date observation_period_end_date",
        ),
        death=make_table([("dead", 570)], "person_id death_date"),
    )
    assert pk.case_control(records).labels.to_dict() == {"case": 1, "control": 0}


@pytest.mark.parametrize(("holder_count", "expected"), [(1, "00071022223"), (11, "lisinopril")])
def test_omop_drug_is_not_named_by_text_of_few_patients(tmp_path, holder_count, expected):
    texts = ["lisinopril"] * holder_count + ["00071022223"] * 59
    exposures = pd.DataFrame({"person_id": range(len(texts)), "drug_source_value": texts})
    exposures = exposures.assign(drug_concept_id=77, drug_exposure_start_date=START)
    records = write_omop(tmp_path, [], drug_exposure=exposures)
    assert records.drugs["drug"].tolist() == [expected]


def test_code_is_not_named_by_description_of_few_patients(tmp_path):
    rows = pd.DataFrame(
        {"patient": range(30), "start": START, "encounter": "e", "code": "49727002"}
    )
    rows["description"] = [f"Cough, seen with relative {n}" for n in range(30)]
    rows.to_csv(tmp_path / "conditions.csv", index=False)
    assert pk.read(tmp_path).codes["name"].isna().all()


def make_ready_records(labels, **columns):
    ids = [str(n) for n in range(len(labels))]
    patients = pd.DataFrame({"patient_id": ids, "label": labels} | columns)
    rows = [(id_, day, code) for id_ in ids for day, code in [(0, "786.2"), (900, "428.0")]]
    return pk.Records(make_table(rows), patients=patients)


@pytest.mark.parametrize("case_count", [8, 10, 12])
@pytest.mark.parametrize(
    ("case", "control"),
    [
        ("cases", "controls"),
        ("CKD", "no CKD"),
        ("Dead", "Alive"),
        ("MI", "non-MI"),
        ("non-survivor", "survivor"),
        ("unhealthy", "healthy"),
        (1, -1),
    ],
)
def test_case_label_follows_words_and_not_frequency(case, control, case_count):
    labels = [case] * case_count + [control] * (20 - case_count)
    cohort = pk.case_control(make_ready_records(labels, index_date="2011-01-01"))
    assert cohort.labels.tolist() == [int(label == case) for label in labels]


def test_labels_are_case_folded():
    records = make_ready_records(["Yes", "yes", "Yes", "No", "NO"], index_date="2011-01-01")
    assert pk.case_control(records).labels.tolist() == [1, 1, 1, 0, 0]
    assert pk.disease_cohorts(records).labels.nunique() == 2


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([1, 2], "case_label.*'1', '2'"),
        (["not alive", "alive"], "case_label"),
        (["unwell", "well"], "case_label"),
        (["non-responder", "responder"], "case_label"),
        (["0", "control"], "case_label"),
        (["no disease", "healthy"], "case_label"),
        (["case", "yes"], "case_label"),
        (["F", "M"], "case_label"),
        (["0", "1", "unknown"], "'unknown'"),
        (["0", "unknown"], "'unknown'"),
        (["Y", "Yes", "No"], "'Yes'"),
        (["ckd", "ckd"], "two labels.*'ckd'"),
        (["a", "b", "c"], "two labels"),
    ],
)
def test_ambiguous_labels_are_refused(labels, message):
    with pytest.raises(pk.InputError, match=message):
        pk.case_control(make_ready_records(labels, index_date="2011-01-01"))


@pytest.mark.parametrize("function", [pk.case_control, pk.disease_cohorts])
def test_labels_without_index_date_need_whole_records(function):
    records = make_ready_records([0, 1], index_dt="2011-01-01")
    with pytest.raises(pk.InputError, match=f"index_date.*`{function.__name__}: whole_records`"):
        function(records)
    assert function(records, whole_records=True).index_dates.isna().tolist() == [True, True]


def test_undated_records_refuse_outcome_that_is_not_their_label():
    rows = pd.DataFrame({"patient_id": ["a", "b"], "code": ["428.0", "401.9"], "label": [1, 0]})
    records = pk.Records(rows[["patient_id", "code"]], patients=rows[["patient_id", "label"]])
    assert pk.case_control(records).labels.tolist() == [1, 0]
    with pytest.raises(pk.EmptyCohortError, match="no dates"):
        pk.case_control(records, ["585"])


def test_cohort_with_some_missing_index_dates_is_refused():
    ids = ["control 0", "control 1"]
    cohort = pk.Cohort(pd.Series([0, 1], ids), pd.Series([pd.NaT, START], ids))
    with pytest.raises(pk.InputError, match="'control 0' has no index date"):
        pk.visit_sequences(make_records({}, 2), cohort)


def test_repeated_patient_gets_each_index_date():
    records = make_records({}, 1)
    ids = ["control 0"] * 2
    cohort = pk.Cohort(pd.Series([0, 1], ids), pd.Series(to_date([100, 400]), ids))
    assert pk.visit_sequences(records, cohort).n_visits.tolist() == [1, 2]
    cohort.labels = cohort.labels[:1]
    with pytest.raises(pk.InputError, match="'control 0' has several index_dates"):
        pk.visit_sequences(records, cohort)


@pytest.fixture(scope="module")
def population():
    """Cases are mostly old, so that the old strata run short of controls."""
    rng = np.random.default_rng(0)
    ages = rng.integers(40, 90, 3000)
    is_case = rng.random(3000) < (ages - 40) / 250
    rows = [(n, day, "786.2") for n in range(3000) for day in (0, *rng.integers(1, 1500, 6), 1500)]
    for n in np.flatnonzero(is_case):
        rows += [(n, *row) for row in code_twice("428.0", rng.integers(400, 1400))]
    patients = pd.DataFrame({"patient_id": range(3000), "birth_year": 2012 - ages})
    records = pk.Records(make_table(rows), patients=patients.assign(sex=rng.choice([*"FM"], 3000)))
    return records, pk.case_control(records)


def test_matched_sets_have_one_case_equal_sizes_and_one_stratum(population):
    records, cohort = population
    members = records.patients.set_index("patient_id").loc[cohort.labels.index]
    members["band"] = (cohort.index_dates.dt.year - members["birth_year"]) // 5
    sets = members.assign(label=cohort.labels, date=cohort.index_dates).groupby(cohort.matched_sets)
    assert cohort.labels.index.is_unique
    assert sets.ngroups > 250
    assert set(sets["label"].sum()) == {1}
    assert sets.size().min() == sets.size().max() > 2
    assert (sets[["sex", "band", "date"]].nunique() == 1).all(axis=None)


def test_splits_keep_matched_sets_whole(population):
    _, cohort = population
    labels, sets = cohort.labels.to_numpy(), cohort.matched_sets
    for parts in paper_split(labels, 0, sets), *split_cohort(labels, sets, 2, 0.5, 0):
        assert sorted(np.concatenate(parts)) == list(range(len(cohort)))
        assert sum(sets.iloc[rows].nunique() for rows in parts) == sets.nunique()


def test_describe_cohort_equals_naive_table(population):
    records, _ = population
    cohort = pk.case_control(records, sampling="paper")
    table = pk.describe_cohort(records, cohort, window_days=200)
    rows = records.diagnoses[records.diagnoses["code"] == "7862"]
    days_before = (rows["patient_id"].map(cohort.index_dates) - rows["date"]).dt.days
    visits = rows[days_before.between(1, 200)].groupby("patient_id")["date"].nunique()
    members = records.patients.set_index("patient_id").loc[cohort.labels.index]
    visits = visits.reindex(members.index, fill_value=0)
    for name, values in {
        "age": cohort.index_dates.dt.year - members["birth_year"],
        "female": members["sex"] == "F",
        "history_days": get_index_days(cohort),
        "visits": visits,
        "empty_window": visits == 0,
    }.items():
        groups = values.astype(float).groupby(cohort.labels)
        difference = groups.mean().diff()[1] / np.sqrt(groups.var().mean())
        assert table.loc[name].iloc[0].tolist() == pytest.approx([*groups.mean(), difference], 0.01)


def test_masked_baseline_hides_small_groups_and_small_shares():
    labels = ["common"] * 40 + ["other"] * 40 + ["Rare Name"] * 3
    records = make_ready_records(labels, index_date="2011-01-01", sex=["F"] * 3 + ["M"] * 80)
    table = pk.describe_cohort(records, pk.disease_cohorts(records))
    exact, masked = (format_baseline(table, Mask(active)).set_index("") for active in (False, True))
    assert exact.loc["female", "common"] == "7.5%"
    assert "Rare Name" in exact
    assert "Rare Name" not in masked
    assert masked.loc["female"].tolist() == ["hidden", "0.0%", ""]


def test_masked_baseline_difference_depends_only_on_rounded_counts():
    differences = set()
    for female_count in 19, 21:
        sexes = ["F"] * female_count + ["M"] * (50 - female_count) + ["F"] * 30 + ["M"] * 20
        records = make_ready_records([0] * 50 + [1] * 50, index_date="2011-01-01", sex=sexes)
        table = format_baseline(pk.describe_cohort(records, pk.case_control(records)), Mask(True))
        differences.add(table.set_index("").loc["female", "standardized difference"])
    assert differences == {"0.41"}
