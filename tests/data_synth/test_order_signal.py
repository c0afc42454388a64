from collections import Counter, defaultdict

import numpy as np
import pandas as pd
import pytest
from scipy.stats import chi2_contingency, ks_2samp

import data_synth


@pytest.fixture(scope="module")
def unordered_system():
    return data_synth.simulate(7_000, seed=1, order_signal=0)


def select_histories(system):
    """Return the diagnoses before onset, with the patient's disease."""
    diagnoses, outcomes = system.tables["diagnoses"], system.truth["outcomes"]
    rows = diagnoses["patient_id"].cat.codes
    disease, onset = outcomes["disease"].array[rows], outcomes["onset"].array[rows]
    return diagnoses.assign(disease=disease)[diagnoses["date"] < onset]


def count_adjacent_pairs(system):
    """Count pairs (code, code of the same pattern at the next visit) by disease."""
    steps = system.truth["signs"].query("kind == 'order'")[["code", "pattern"]].drop_duplicates()
    coded = select_histories(system).merge(steps)
    pairs = coded.merge(
        coded.assign(visit_id=coded["visit_id"] - 1),
        on=["patient_id", "disease", "pattern", "visit_id"],
    ).query("code_x != code_y")
    return pd.crosstab(pairs["disease"], [pairs["code_x"], pairs["code_y"]])


def test_order_signal_only_permutes_visits(system, unordered_system):
    def count_visit_contents(system, table, column):
        rows = system.tables[table]
        rows = rows[rows["patient_id"].cat.codes < 150]
        visits = defaultdict(list)
        for patient, visit, code in zip(
            rows["patient_id"], rows["visit_id"], rows[column], strict=True
        ):
            visits[patient, visit].append(code)
        return Counter((patient, tuple(sorted(codes))) for (patient, _), codes in visits.items())

    for table, column in [("diagnoses", "code"), ("medications", "drug")]:
        assert count_visit_contents(system, table, column) == count_visit_contents(
            unordered_system, table, column
        )
    assert not system.tables["diagnoses"].equals(unordered_system.tables["diagnoses"])


def test_order_signal_preserves_code_counts(system, unordered_system):
    counts = [
        select_histories(source).groupby(["patient_id", "code"]).size()
        for source in (system, unordered_system)
    ]
    pd.testing.assert_series_equal(*counts)


def test_adjacent_codes_depend_on_disease_only_with_order_signal(system, unordered_system):
    assert chi2_contingency(count_adjacent_pairs(system)).pvalue < 1e-100
    assert chi2_contingency(count_adjacent_pairs(unordered_system)).pvalue > 0.01


def test_sign_positions_are_uniform_without_order_signal(unordered_system):
    coded = select_histories(unordered_system)
    visits = coded.drop_duplicates("visit_id").set_index("visit_id")["patient_id"]
    noise = pd.Series(np.random.default_rng(0).random(len(visits)), index=visits.index)
    position = visits.index.to_series().groupby(visits).rank(pct=True)
    random_position = noise.groupby(visits).rank(pct=True)
    for (disease, _), signs in unordered_system.truth["signs"].groupby(["disease", "kind"]):
        visit_ids = coded["visit_id"][
            (coded["disease"] == disease) & coded["code"].isin(signs["code"])
        ]
        assert ks_2samp(position[visit_ids], random_position[visit_ids]).pvalue > 0.001


def test_code_rates_differ_by_disease_only_for_count_signs(full_system):
    coded, signs = select_histories(full_system), full_system.truth["signs"]
    visit_counts = coded.groupby("disease")["visit_id"].nunique()
    rates = coded.groupby(["code", "disease"]).size().unstack(fill_value=0) / visit_counts
    in_patterns = rates.loc[signs.query("kind == 'order'")["code"].unique()].sum()
    assert in_patterns.max() < 1.06 * in_patterns.min()

    shares = signs.query("kind == 'count'").pivot(index="code", columns="disease", values="share")
    assert (shares.count(axis=1) > 1).sum() >= 5  # the diseases' signs overlap
    for code, disease in shares[shares.count(axis=1) == 1].idxmax(axis=1).items():
        assert rates.loc[code].idxmax() == disease


def test_truth_episodes_match_diagnoses():
    system = data_synth.simulate(3_000, order_signal=0.4)
    steps = system.truth["episodes"]
    assert steps["in_order"].mean() == pytest.approx(0.4, abs=0.06)
    assert len(steps.merge(select_histories(system))) == len(steps)

    ordered_steps = steps[steps["in_order"]].merge(system.truth["outcomes"])
    matched = ordered_steps.merge(system.truth["signs"], on=["disease", "pattern", "step", "code"])
    assert len(matched) == len(ordered_steps)
    assert (np.diff(ordered_steps["visit_id"].to_numpy().reshape(-1, 3)) == 1).all()
