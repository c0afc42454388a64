import numpy as np
import pandas as pd
import pytest

import data_synth
import phenokin as pk
from data_synth.planted_parameters import read_toml


@pytest.fixture(scope="module")
def coupled_system():
    return data_synth.simulate(5_300, seed=2, procedures_and_labs=True)


@pytest.mark.parametrize("incomplete_observation", [False, True])
def test_procedures_and_labs_change_no_other_table(incomplete_observation):
    plain, coupled = (
        data_synth.simulate(200, 3, incomplete_observation=incomplete_observation, **option)
        for option in ({}, {"procedures_and_labs": True})
    )
    for name, table in (plain.tables | plain.truth).items():
        pd.testing.assert_frame_equal((coupled.tables | coupled.truth)[name], table)
    assert_rows_are_at_visits(coupled)


def assert_rows_are_at_visits(system):
    visits = system.tables["diagnoses"][["patient_id", "date", "visit_id"]].drop_duplicates()
    for name in "procedures", "labs":
        assert 0 < len(system.tables[name].merge(visits)) == len(system.tables[name])


def test_procedures_and_labs_are_at_visits_across_blocks(coupled_system):
    assert_rows_are_at_visits(coupled_system)


def test_coupled_truth_has_every_entry_of_the_definitions(coupled_system):
    expected = {
        (phenotype, code, rate)
        for phenotype, definition in read_toml("procedures_and_labs")["phenotypes"].items()
        for rates in definition.values()
        for code, rate in rates.items()
    }
    truth = coupled_system.truth["coupled"]
    assert set(truth[["phenotype", "code", "rate"]].itertuples(index=False)) == expected
    np.testing.assert_allclose(truth.groupby(["phenotype", "mode"])["probability"].sum(), 1, 1e-5)


def test_coupled_truth_omits_excluded_phenotypes():
    system = data_synth.simulate(20, without_phenotypes=["Gout"], procedures_and_labs=True)
    assert "Gout" not in set(system.truth["coupled"]["phenotype"])


@pytest.mark.parametrize(
    ("diagnosis", "test", "rate"), [("585.3", "Creatinine", 0.8), ("428.22", "BNP", 0.7)]
)
def test_planted_result_occurs_at_its_rate_where_coded(coupled_system, diagnosis, test, rate):
    diagnoses, labs = (coupled_system.tables[name] for name in ("diagnoses", "labs"))
    high_visits = labs.loc[(labs["code"] == test) & (labs["value"] > labs["high"]), "visit_id"]
    is_high = diagnoses["visit_id"].isin(high_visits)
    assert is_high[diagnoses["code"] == diagnosis].mean() == pytest.approx(rate, abs=0.07)
    assert is_high.mean() < 0.05


def test_written_procedures_and_labs_are_counted_under_their_planted_codes(tmp_path):
    system = data_synth.simulate(600, procedures_and_labs=True)
    system.write(tmp_path)
    records = pk.read(tmp_path)
    assert records.left_out.empty
    axes = pk.count_tensor(records, coupled=["procedures", "labs"]).all_axes
    for mode, codes in system.truth["coupled"].groupby("mode")["code"]:
        assert set(codes) <= set(axes[mode].index)
