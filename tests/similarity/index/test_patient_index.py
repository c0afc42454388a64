import pickle
from copy import deepcopy
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from scipy.stats import binomtest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import roc_auc_score

import phenokin as pk
from phenokin.runs.neighbors_command import print_neighbors
from phenokin.similarity.index.attribution import decompose_vector
from phenokin.similarity.index.embedding import embed_timelines

DATE = pd.Timestamp("2018-07-20")
TINY = {"n_components": 4, "hidden_size": 8, "max_epochs": 1, "random_state": 0}


def cut_tables(tables, date):
    return {k: v[v["date"] < date] if "date" in v else v for k, v in tables.items()}


def test_neighbors_equal_a_full_sort_of_the_vectors(index, records):
    vectors = index.transform(records)
    distances = pd.DataFrame(cdist(vectors, vectors), vectors.index, vectors.index)
    table = index.find_neighbors(["p007", "p000"], n_neighbors=6)
    assert list(table) == ["patient_id", "neighbor_id", "rank", "distance"]
    assert table["patient_id"].unique().tolist() == ["p007", "p000"]
    for patient, rows in table.groupby("patient_id"):
        expected = distances[patient].drop(patient).nsmallest(6)
        assert rows["neighbor_id"].tolist() == expected.index.tolist()
        assert np.allclose(rows["distance"], expected)
    pd.testing.assert_frame_equal(index.find_neighbors(records), index.find_neighbors())


def test_neighbors_share_the_planted_group_without_labels(index, tables):
    groups = tables["patients"].set_index("patient_id")["group"]
    table = index.find_neighbors()
    assert (table["patient_id"].map(groups) == table["neighbor_id"].map(groups)).mean() > 0.95


def test_training_links_codes_that_no_two_short_records_share(index, records):
    codes = ["278.00", "272.4", "401.9", "790.29", "477.9", "786.2", "466.0", "305.1"]
    singles = pk.Records(
        pd.DataFrame({"patient_id": list("abcdefgh"), "code": codes, "date": DATE})
    )
    is_same_group = np.equal.outer(*[np.arange(8) // 4] * 2)[np.triu_indices(8, 1)]

    def compute_auc(model):
        vectors = model.transform(singles)
        return roc_auc_score(is_same_group, -cdist(vectors, vectors)[np.triu_indices(8, 1)])

    assert compute_auc(index) > 0.95
    assert compute_auc(clone(index).set_params(max_epochs=0).fit(records)) < 0.8


def test_vectors_at_a_date_ignore_later_events(index, records, tables):
    earlier = pk.Records(**cut_tables(tables, DATE))
    expected = index.transform(earlier, pk.cohort_at(earlier, DATE))
    pd.testing.assert_frame_equal(index.transform(records, pk.cohort_at(records, DATE)), expected)


def test_fit_on_a_cohort_ignores_later_events_and_row_order(records, tables):
    earlier = pk.Records(**{k: v[::-1] for k, v in cut_tables(tables, DATE).items()})
    cohort = pk.cohort_at(earlier, DATE)
    cohort = replace(cohort, labels=cohort.labels[::-1])
    first = pk.PatientIndex(**TINY).fit_transform(records, pk.cohort_at(records, DATE))
    second = pk.PatientIndex(**TINY).fit_transform(earlier, cohort)
    pd.testing.assert_frame_equal(first, second.loc[first.index])


def test_excluded_patients_do_not_affect_the_fit(tables, records, new_tables):
    both = pk.Records(**{name: pd.concat([tables[name], new_tables[name]]) for name in tables})
    fitted = pk.PatientIndex(**TINY).fit(both, exclude=new_tables["patients"]["patient_id"])
    assert np.array_equal(fitted.vectors_, pk.PatientIndex(**TINY).fit(records).vectors_)


def test_vectors_read_every_source_and_age_sex_and_time(tables):
    events = tables["medications"][["patient_id", "date"]]
    tables = tables | {
        "procedures": events.assign(code="93000"),
        "labs": events.assign(code="glucose", value="200", low="70", high="110"),
    }
    index = pk.PatientIndex(**TINY).fit(pk.Records(**tables))
    assert set(index.vocabulary_["kind"]) == {"diagnosis", "medication", "procedure", "lab"}
    one = {name: table[table["patient_id"] == "p000"] for name, table in tables.items()}
    changes = [{name: None} for name in ("medications", "procedures")]
    changes += [
        {"labs": one["labs"].assign(value="90")},
        {"patients": one["patients"].assign(birth_year=1930)},
        {"patients": one["patients"].replace({"F": "M", "M": "F"})},
        {"diagnoses": one["diagnoses"].assign(date=one["diagnoses"]["date"].max())},
    ]
    expected = index.transform(pk.Records(**one))
    assert np.allclose(expected, index.vectors_[:1], atol=1e-6)
    for change in changes:
        assert not np.allclose(index.transform(pk.Records(**one | change)), expected, atol=1e-4)


def test_outcome_neighbors_follow_the_naive_rules(index, records, tables):
    rows, horizon = tables["diagnoses"], pd.Timedelta(days=400)
    onsets = rows[rows["code"] == "250.00"].set_index("patient_id")["date"]
    last_dates = rows.groupby("patient_id")["date"].max()
    onsets = onsets.reindex(last_dates.index)
    is_eligible = ~(onsets < DATE) & (last_dates >= DATE + horizon - pd.Timedelta(days=1))
    outcomes = (onsets < DATE + horizon)[is_eligible]
    patient = outcomes.index[outcomes][0]
    vectors = index.transform(records, pk.cohort_at(records, DATE))
    others = outcomes.drop(patient)
    distances = np.linalg.norm(vectors.loc[others.index] - vectors.loc[patient], axis=1)
    expected = others.iloc[np.argsort(distances)[:30]]

    cohort = pk.Cohort(pd.Series(np.nan, [patient]), pd.Series(DATE, [patient]))
    options = {"n_neighbors": 30, "horizon_days": 400, "neighbor_dates": DATE}
    table = index.find_neighbors(records, cohort, outcome="250", **options)
    assert table.set_index("neighbor_id")["neighbor_outcome"].to_dict() == expected.to_dict()
    assert (table["neighbor_date"] == DATE).all()
    assert sum(table.attrs["left_out"].values()) == (~is_eligible).sum()
    interval = binomtest(int(expected.sum()), 30).proportion_ci(method="wilson")
    columns = ["outcome_rate", "rate_low", "rate_high", "overall_rate"]
    assert np.allclose(table[columns], [expected.mean(), *interval, others.mean()])
    estimate = index.estimate_outcome(records, cohort, outcome=["250.00"], **options)
    assert np.allclose(estimate[columns], table[columns][:1])


def test_outcome_rate_separates_new_patients_and_skips_prevalent_ones(index, new_tables):
    new = pk.Records(**new_tables)
    estimate = index.estimate_outcome(new, pk.cohort_at(new, "2018-04-01"), outcome="250")
    rates = estimate["outcome_rate"]
    assert rates[::2].mean() > estimate["overall_rate"].mean() > 10 * rates[1::2].mean()
    estimate = index.estimate_outcome(new, outcome="250")
    diabetic_ids = new_tables["diagnoses"].query("code == '250.00'")["patient_id"]
    assert estimate.index[estimate["is_prevalent"]].tolist() == diabetic_ids.tolist()
    assert estimate["outcome_rate"].isna().equals(estimate["is_prevalent"])


def test_default_neighbor_dates_do_not_depend_on_the_end_of_each_record(index):
    assert index.find_neighbors(outcome="496")["neighbor_date"].nunique() == 1


def test_death_counts_as_followed_but_a_gap_in_observation_does_not():
    ids = ["alive", "died", "died_before", "died_later", "gap", "left"]
    events = pd.DataFrame({"patient_id": ids * 2, "code": ["401.9"] * 6 + ["496"] * 6})
    events = pd.concat([events.assign(date="2018-01-01"), events[:1].assign(date="2021-01-01")])
    deaths = [None, "2018-09-01", "2018-02-01", "2020-01-01", None, None]
    periods = pd.DataFrame(
        {
            "patient_id": [*ids, "gap"],
            "start_date": ["2018-01-01"] * 6 + ["2018-10-01"],
            "end_date": [None] * 4 + ["2018-08-01", "2018-08-01", None],
        }
    )
    patients = pd.DataFrame({"patient_id": ids, "death_date": deaths})
    records = pk.Records(events, patients=patients, observation_periods=periods)
    index = pk.PatientIndex(**TINY).fit(records)
    table = index.find_neighbors("left", outcome="death", neighbor_dates="2018-06-01")
    outcomes = table.set_index("neighbor_id")["neighbor_outcome"].to_dict()
    assert outcomes == {"alive": False, "died": True, "died_later": False}


def test_death_rate_without_observation_periods_equals_the_planted_rate():
    rng, size = np.random.default_rng(0), 4_000
    ids, start = pd.Index([f"p{n}" for n in range(size)]), pd.Timestamp("2018-01-01")
    death_days = rng.exponential(365 / -np.log(0.9), size)
    days = np.column_stack([rng.integers(100, size=size), rng.integers(1_095, size=(size, 3))])
    rows, columns = np.nonzero(days <= death_days[:, None])
    dates = start + pd.to_timedelta(days[rows, columns], "D")
    codes = np.array(["401.9", "496", "272.4", "724.2"])[columns]
    events = pd.DataFrame({"patient_id": ids[rows], "date": dates, "code": codes})
    deaths = start + pd.to_timedelta(pd.Series(death_days // 1).where(death_days < 1_095), "D")
    patients = pd.DataFrame({"patient_id": ids, "death_date": deaths})
    index = pk.PatientIndex(**TINY).fit(pk.Records(events, patients=patients))
    for outcome in "death", deaths.set_axis(ids):
        for date in None, "2019-06-01":
            estimate = index.estimate_outcome("p0", outcome=outcome, neighbor_dates=date)
            assert estimate["overall_rate"].item() == pytest.approx(0.1, abs=0.015)

    stays = pd.DataFrame({"patient_id": ids, "start_date": start, "end_date": "2018-05-01"})
    stays.loc[:2, "end_date"] = "2021-01-01"
    index.add_patients(
        pk.Records(events, patients=patients, observation_periods=stays), replace=True
    )
    with pytest.raises(pk.InputError, match="mostly describe those who died"):
        index.estimate_outcome("p0", outcome="death", neighbor_dates="2018-04-20")


def test_undated_records_are_indexed_and_take_an_outcome_column(tables, index):
    undated = pk.Records(tables["diagnoses"].drop(columns="date"), patients=tables["patients"])
    is_airway = tables["patients"].set_index("patient_id")["group"] == "airway"
    fitted = clone(index).fit(undated)
    estimate = fitted.estimate_outcome(outcome=is_airway[20:])
    assert roc_auc_score(is_airway[:20], estimate["outcome_rate"][:20]) == 1
    assert estimate.attrs["left_out"] == {"Outcome unknown": 20}
    assert pk.why_alike(fitted, None, "p000").events["date"].isna().all()
    with pytest.raises(pk.InputError, match="no dates"):
        fitted.find_neighbors("p000", outcome="250")
    with pytest.warns(UserWarning, match="single visit"):
        assert np.isfinite(index.transform(undated)).all(axis=None)


def test_added_patients_equal_patients_added_at_once(index, tables, new_tables):
    both = pk.Records(**{name: pd.concat([tables[name], new_tables[name]]) for name in tables})
    grown = deepcopy(index)
    grown.find_neighbors("p000")
    grown.add_patients(pk.Records(**new_tables))
    assert np.array_equal(grown.vectors_[:300], index.vectors_)
    with pytest.raises(pk.InputError, match="already in the index"):
        grown.add_patients(both)
    replaced = deepcopy(index).add_patients(both, replace=True)
    for options in {}, {"outcome": "496"}:
        expected = replaced.find_neighbors(grown.patient_ids, **options)
        pd.testing.assert_frame_equal(grown.find_neighbors(**options), expected)
        assert expected["neighbor_id"].str.startswith("new").any()


def test_saved_and_pickled_index_gives_the_same_answers(index, records, tmp_path):
    pk.save(index, tmp_path / "index.pkin")
    expected = index.find_neighbors(records, outcome="250")
    for loaded in pk.load(tmp_path / "index.pkin"), pickle.loads(pickle.dumps(index)):
        pd.testing.assert_frame_equal(loaded.find_neighbors(records, outcome="250"), expected)


def test_index_names_invalid_arguments(index, records):
    for arguments, message in [
        ({"patients": "nobody"}, "no patient with the id 'nobody'"),
        ({"n_neighbors": 300}, "only 299 candidates"),
        ({"n_neighbors": 0}, "n_neighbors"),
        ({"outcome": "428"}, "No indexed patient has outcome '428'"),
        ({"outcome": 250}, "outcome"),
        ({"outcome": "250", "horizon_days": 5_000}, "Not followed for horizon_days"),
        ({"outcome": pd.Series([0, 1])}, "indexed by patient id"),
        ({"outcome": pd.Series([2], ["p000"])}, "0 and 1"),
        ({"outcome": pd.Series(["yes"], ["p000"])}, "Convert labels"),
        ({"neighbor_dates": "03/04/2019"}, "write a date"),
        ({"patients": "p000", "cohort": pk.cohort_at(records, DATE)}, "new records"),
    ]:
        with pytest.raises(pk.InputError, match=message):
            index.find_neighbors(**arguments)
    icd10 = pk.Records(pd.DataFrame({"patient_id": ["a"], "date": DATE, "code": "I10"}))
    with pytest.raises(pk.InputError, match="ICD-10"):
        index.transform(icd10)
    for data, message in (records.diagnoses, "must be Records"), (icd10, "Fewer than 2 codes"):
        with pytest.raises(pk.InputError, match=message):
            pk.PatientIndex().fit(data)
    with pytest.raises(NotFittedError):
        pk.PatientIndex().find_neighbors("p000")


def test_terms_sum_to_the_vector_without_biases(index):
    unbiased = deepcopy(index)
    for name in "embedding_bias", "center", "mean_context":
        unbiased.weights_[name] *= 0
    patient = index.timelines[[3]]
    _, terms = decompose_vector(unbiased.weights_, patient)
    assert np.allclose(terms.sum(axis=0), embed_timelines(unbiased.weights_, patient), atol=1e-5)


def test_why_alike_explains_new_patients_and_dated_neighbors(index, new_tables):
    new = pk.Records(**new_tables)
    cohort = pk.cohort_at(new, DATE)
    table = index.find_neighbors(new, cohort, outcome="250", neighbor_dates=DATE, n_neighbors=4)
    why = pk.why_alike(index, new, "new000", table, cohort=cohort)
    expected = table[:4].set_index("neighbor_id")["distance"]
    assert why.neighbours["distance"].to_dict() == pytest.approx(expected.to_dict())
    assert (why.events["date"] < DATE).all()
    assert {"Age", "Sex"} <= set(why.codes["name"])
    totals = why.codes.query("whose == 'patient'").groupby("code")["contribution"].sum()
    assert totals.idxmax() in {"27800", "2724", "4019", "79029", "simvastatin"}
    default_ids = pk.why_alike(index, None, "p001").neighbours.index
    assert default_ids.tolist() == index.find_neighbors("p001")["neighbor_id"][:5].tolist()


def test_network_starts_from_the_code_vectors(index, records, tables):
    visits, labels = pk.visit_sequences(records), tables["patients"]["group"].to_numpy()
    vectors = index.get_code_vectors()
    network = pk.TripletCNN(initial_embedding=vectors, max_epochs=0, embedding_size=8)
    network = clone(network.set_params(random_state=0)).fit(visits, labels)
    start, expected = network.weights_["embedding"], vectors.loc[network.vocabulary_.index]
    distances = cdist(start, start).ravel(), cdist(expected, expected).ravel()
    assert np.corrcoef(*distances)[0, 1] > 0.9
    with pytest.raises(pk.InputError, match="no vector for any code"):
        network.fit([[["a"]], [["b"]]] * 5, [0, 1] * 5)


def test_command_prints_names_and_the_outcome_rate(index, tables, tmp_path, capsys):
    (source := tmp_path / "extract").mkdir()
    tables = tables | {"patients": tables["patients"].assign(admitted=["no", "yes"] * 150)}
    for name, table in tables.items():
        table.to_csv(source / f"{name}.csv", index=False)
    pk.save(index, path := tmp_path / "index.pkin")
    print_neighbors(str(source), "p001", n_neighbors=3, outcome=["250"], index_path=path)
    output = capsys.readouterr().out
    for neighbor in index.find_neighbors("p001", n_neighbors=3, outcome="250")["neighbor_id"]:
        assert neighbor in output
    assert "Albuterol" in output and "95% interval" in output
    print_neighbors(str(source), "p001", outcome=["admitted"], index_path=path)
    assert "Overall: 49.8%" in capsys.readouterr().out
    with pytest.raises(pk.InputError, match="no patient with the id 'x'"):
        print_neighbors(str(source), "x")
