import numpy as np
import pandas as pd
import pytest

import phenokin as pk

START = pd.Timestamp("2018-01-01")
# Each group's early codes, its drug, and the code that half of it gets later.
GROUPS = {
    "metabolic": (["278.00", "272.4", "401.9", "790.29"], "simvastatin", "250.00"),
    "airway": (["477.9", "786.2", "466.0", "305.1"], "albuterol", "496"),
}
NOISE_CODES = ["724.2", "719.46", "784.0", "599.0", "530.81"]


def simulate_tables(n_patients, seed, prefix="p"):
    rng, diagnoses, orders, patients = np.random.default_rng(seed), [], [], []
    for n in range(n_patients):
        patient, group = f"{prefix}{n:03}", list(GROUPS)[n % 2]
        early_codes, drug, late_code = GROUPS[group]
        days = [0, *rng.integers(1, 200, 3), *rng.integers(200, rng.integers(500, 1_000), 3)]
        codes = [*rng.choice(early_codes, 4), *rng.choice(NOISE_CODES, 3)]
        if rng.random() < 0.5:
            days, codes = [*days, rng.integers(100, 600)], [*codes, late_code]
        dates = START + pd.to_timedelta(days, "D")
        diagnoses += [(patient, *row) for row in zip(dates, codes, strict=True)]
        orders.append((patient, dates[1], drug))
        patients.append((patient, rng.choice(["F", "M"]), rng.integers(1940, 2000), group))
    return {
        "diagnoses": pd.DataFrame(diagnoses, columns=["patient_id", "date", "code"]),
        "medications": pd.DataFrame(orders, columns=["patient_id", "date", "drug"]),
        "patients": pd.DataFrame(patients, columns=["patient_id", "sex", "birth_year", "group"]),
    }


@pytest.fixture(scope="session")
def tables():
    return simulate_tables(300, 0)


@pytest.fixture(scope="session")
def records(tables):
    return pk.Records(**tables)


@pytest.fixture(scope="session")
def new_tables():
    return simulate_tables(20, 1, "new")


@pytest.fixture(scope="session")
def index(records):
    return pk.PatientIndex(n_components=8, hidden_size=32, max_epochs=15, random_state=0).fit(
        records
    )
