"""Records with planted phenotypes, whose outcomes are confounded by age and amount of care."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

import phenokin as pk

START_DATE = np.datetime64("2015-01-01")
WINDOW_END_DAY, LAST_DAY = 90, 1500
PHENOTYPES = {
    "I10": "lisinopril",
    "J45": "albuterol",
    "E03": "levothyroxine",
    "K21": "omeprazole",
}


@dataclass
class PlantedStudy:
    """Diabetic patients, first coded on day 0. `members` has a column for each of `PHENOTYPES`."""

    diagnoses: pd.DataFrame
    medications: pd.DataFrame
    patients: pd.DataFrame
    members: np.ndarray
    latent_care: np.ndarray
    visit_counts: np.ndarray

    def compute_log_risks(self, log_ratio, care_measure="visits"):
        """Return each patient's log odds or log hazard, with `log_ratio` for phenotype 0."""
        care = {
            "visits": np.log1p(self.visit_counts),
            "orders": np.log1p(self.members.sum(axis=1)),
            "latent": self.latent_care,
        }[care_measure]
        ages = 2015 - self.patients["birth_year"].to_numpy()
        risks = 0.8 * (care - care.mean()) / care.std() + 0.03 * (ages - 60)
        return (
            risks + 0.3 * (self.patients["sex"] == "M").to_numpy() + log_ratio * self.members[:, 0]
        )

    def build_records(self, observation_periods=None, **columns):
        patients = pd.concat([self.patients, pd.DataFrame(columns)], axis=1)
        return pk.Records(
            self.diagnoses, self.medications, patients, observation_periods=observation_periods
        )

    def build_periods(self, end_days):
        dates = {
            "start_date": START_DATE,
            "end_date": START_DATE + np.asarray(end_days, "timedelta64[D]"),
        }
        return self.patients[["patient_id"]].assign(**dates)


def make_planted_study(patient_count, seed, prevalence=0.3):
    """Patients who use more care have more visits, and are likelier to have each phenotype."""
    rng = np.random.default_rng(seed)
    ids = np.arange(patient_count).astype(str)
    care = rng.normal(size=patient_count)
    visit_counts = 1 + rng.poisson(np.exp(1.6 + 0.6 * care)).clip(0, WINDOW_END_DAY)
    log_odds = np.log(prevalence / (1 - prevalence)) + 0.8 * care
    members = rng.logistic(size=(patient_count, len(PHENOTYPES))) < log_odds[:, None]
    visits = pd.DataFrame({"patient_id": ids.repeat(visit_counts), "code": "E11.9"})
    visits["date"] = START_DATE + visits.groupby("patient_id").cumcount().to_numpy("timedelta64[D]")
    rows, columns = np.nonzero(members)
    orders = pd.DataFrame(
        {
            "patient_id": ids[rows],
            "date": START_DATE,
            "diagnosis": np.array(list(PHENOTYPES))[columns],
            "drug": np.array(list(PHENOTYPES.values()))[columns],
        }
    )
    patients = pd.DataFrame(
        {
            "patient_id": ids,
            "sex": rng.choice(["F", "M"], patient_count),
            "birth_year": rng.normal(1955 - 4 * care, 10).round().astype(int),
        }
    )
    return PlantedStudy(visits, orders, patients, members, care, visit_counts)


def draw_event_dates(log_hazards, rng, daily_rate=2e-4):
    """Return exponential event dates after the window; missing after `LAST_DAY`."""
    days = WINDOW_END_DAY + np.ceil(rng.exponential(np.exp(-log_hazards) / daily_rate))
    return pd.Series(START_DATE + days.clip(0, LAST_DAY).astype("timedelta64[D]")).where(
        days <= LAST_DAY
    )


def fit_planted_model(records, cohort):
    """Return a fitted model, and its phenotype for each of `PHENOTYPES`."""
    tensor = pk.count_tensor(records, cohort, group_diagnoses=None)
    model = pk.Limestone(len(PHENOTYPES), random_state=0).fit(tensor)
    codes = model.code_factors_["diagnosis"]
    return model, [
        int(codes[model.axes_["diagnosis"].index.str.endswith(code)].argmax())
        for code in PHENOTYPES
    ]
