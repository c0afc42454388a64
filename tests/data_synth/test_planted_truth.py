import numpy as np
import pandas as pd
import pytest

import data_synth

DISEASE_CODES = {"diabetes": ("250",), "obesity": ("278",), "copd": ("491", "492", "496")}


@pytest.fixture(scope="module")
def orders(system):
    group = system.tables["groups"].set_index("code")["group"]
    orders = system.tables["medications"]
    return orders.assign(group=orders["diagnosis"].map(group), drug_class=orders["drug"].map(group))


def build_factor_matrix(system, mode):
    entries = system.truth["phenotypes"].query("mode == @mode")
    return entries.pivot(index="phenotype", columns="code", values="probability").fillna(0)


@pytest.mark.parametrize(("mode", "min_shared"), [("diagnosis", 10), ("medication", 25)])
def test_phenotypes_are_normalized_and_overlap(system, mode, min_shared):
    probabilities = build_factor_matrix(system, mode)
    assert len(probabilities) == 50
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    assert ((probabilities > 0).sum() > 1).sum() >= min_shared


def test_orders_are_sum_of_planted_outer_products(system, orders):
    diagnoses, drugs = (
        build_factor_matrix(system, "diagnosis"),
        build_factor_matrix(system, "medication"),
    )
    outcomes = system.truth["outcomes"].set_index("patient_id")
    orders = orders[
        ~(orders["date"] >= outcomes["heart_failure_onset"][orders["patient_id"]].values)
    ]
    observed = orders.groupby(["group", "drug_class"]).size().unstack(fill_value=0)
    observed = observed.loc[diagnoses.columns, drugs.columns]
    basis = np.einsum("rd,rm->dmr", diagnoses, drugs).reshape(observed.size, -1)
    observed = observed.to_numpy().ravel()
    weights = np.linalg.lstsq(basis, observed)[0]
    assert weights.min() > 0
    assert np.abs(basis @ weights - observed).sum() < 0.06 * observed.sum()


def test_membership_intensity_predicts_order_rate(system, orders):
    members = system.truth["memberships"].query("phenotype == 'Hypothyroidism'")
    intensity = members.set_index("patient_id")["intensity"]
    treated = orders.query("drug_class == 'Thyroid hormones' and group == 'Thyroid disorders'")
    assert treated["patient_id"].isin(intensity.index).mean() > 0.99
    visits = system.tables["diagnoses"].groupby("patient_id")["visit_id"].nunique()
    rate = (treated["patient_id"].value_counts() / visits)[intensity.index]
    assert np.corrcoef(rate, intensity)[0, 1] > 0.7


def test_phenotypes_correlate_and_families_are_exclusive(system):
    memberships = system.truth["memberships"]
    is_member = memberships.groupby(["patient_id", "phenotype"]).size().unstack(fill_value=0)
    assert is_member.filter(like="hypertension").shape[1] == 3
    assert is_member.filter(like="hypertension").sum(axis=1).max() == 1
    assert (
        is_member["Depression"][is_member["Anxiety"] == 1].mean()
        > 1.25 * is_member["Depression"].mean()
    )


def test_heart_failure_rate_matches_stated_risk(system):
    outcomes = system.truth["outcomes"].set_index("patient_id")
    risk = outcomes["heart_failure_risk"]
    by_quintile = pd.DataFrame({"risk": risk, "observed": outcomes["heart_failure"] != "none"})
    by_quintile = by_quintile.groupby(pd.qcut(risk, 5)).mean()
    np.testing.assert_allclose(by_quintile["observed"], by_quintile["risk"], atol=0.025)

    effects = system.truth["memberships"].merge(system.truth["risks"])
    from_phenotypes = effects.groupby("patient_id", observed=False)["log_odds"].sum()
    residual = np.log(risk / (1 - risk)) - from_phenotypes
    age = -system.tables["patients"]["birth_year"]
    assert np.corrcoef(residual, age)[0, 1] > 0.999


def test_heart_failure_codes_and_drugs_start_at_onset(system, orders):
    onset = system.truth["outcomes"].set_index("patient_id")["heart_failure_onset"].dropna()
    diagnoses = system.tables["diagnoses"]
    coded = diagnoses[diagnoses["code"].str.startswith("428")]
    assert coded.groupby("patient_id")["date"].min().to_dict() == onset.to_dict()
    specific_orders = orders[
        orders["drug_class"].isin(["Inotropes", "Nitrate and vasodilator combinations"])
    ]
    assert set(specific_orders["group"]) == {"Heart failure"}


@pytest.mark.parametrize("disease", DISEASE_CODES)
def test_diseases_are_first_coded_at_onset(system, disease):
    outcomes = system.truth["outcomes"].set_index("patient_id")
    diagnoses = system.tables["diagnoses"]
    coded = diagnoses[diagnoses["code"].str.startswith(DISEASE_CODES[disease])]
    first = coded.groupby("patient_id")["date"].min()
    onset = outcomes["onset"][outcomes["disease"] == disease]
    assert first[onset.index].to_dict() == onset.to_dict()
    assert set(first.index) - set(onset.index) == set(
        outcomes.index[outcomes["second_disease"] == disease]
    )


def test_without_phenotypes_removes_truth_and_orders():
    excluded = ["Hypothyroidism", "Glaucoma"]
    reduced_system = data_synth.simulate(1_000, without_phenotypes=excluded)
    for name in ["phenotypes", "risks", "memberships"]:
        assert not reduced_system.truth[name]["phenotype"].isin(excluded).any()
    assert reduced_system.truth["phenotypes"]["phenotype"].nunique() == 48

    def compute_thyroid_fraction(system):
        return system.tables["medications"]["drug"].isin(["levothyroxine", "liothyronine"]).mean()

    assert (
        compute_thyroid_fraction(reduced_system)
        < compute_thyroid_fraction(data_synth.simulate(1_000)) / 20
    )


def test_without_phenotypes_accepts_every_phenotype(system):
    reduced_system = data_synth.simulate(50, without_phenotypes=system.truth["risks"]["phenotype"])
    assert reduced_system.truth["memberships"].empty and reduced_system.truth["phenotypes"].empty
    assert reduced_system.tables["diagnoses"]["patient_id"].nunique() == 50


def test_without_phenotypes_suggests_closest_name():
    with pytest.raises(ValueError, match=r"'gaut'.*'Gout'"):
        data_synth.simulate(10, without_phenotypes="gaut")
