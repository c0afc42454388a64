"""Draw procedures and lab results at the visits of a block, and list those that are planted."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from data_synth.dataframes import Columns
from data_synth.events import Events
from data_synth.planted_parameters import load_planted_parameters, read_toml
from data_synth.sampling import draw_bernoulli_by_row, expand_counts
from data_synth.visits import Visits

BACKGROUND_PROCEDURE_RATE = 0.02  # per visit, of any procedure
# Background tests per outpatient and inpatient visit, and the share of them that is abnormal.
BACKGROUND_TEST_RATES = (0.3, 6.0)
BACKGROUND_ABNORMAL_FRACTION = 0.15
MEAN_INPATIENT_REPEATS = 2  # further results of the same test in one stay
_OFFSETS = {"low": 0, "high": 1}
_NORMAL = 2


@dataclass(frozen=True)
class PlantedRates:
    """Probabilities per coded visit, with one row per phenotype and a last for heart failure.

    Attributes
    ----------
    ranges : DataFrame
        Indexed by test: low, high and unit.
    procedures : DataFrame
        One column per procedure.
    labs : DataFrame
        Columns 2 * t and 2 * t + 1 are the low and the high result of test t.
    """

    ranges: pd.DataFrame
    procedures: pd.DataFrame
    labs: pd.DataFrame


@cache
def load_planted_rates() -> PlantedRates:
    """Load the rates once per process. Callers must not modify the result."""
    planted = read_toml("procedures_and_labs")
    ranges = pd.DataFrame(
        planted["ranges"].values(), list(planted["ranges"]), ["low", "high", "unit"]
    )
    definitions = planted["phenotypes"] | {"heart failure": planted["heart_failure"]}
    rows = [*load_planted_parameters().phenotypes.index, "heart failure"]

    def build_rates(key: str) -> pd.DataFrame:
        rates = [definitions.get(row, {}).get(key, {}) for row in rows]
        return pd.DataFrame(rates, rows).fillna(0.0).sort_index(axis=1)

    results = [f"{test}, {direction}" for test in ranges.index for direction in _OFFSETS]
    labs = build_rates("labs").reindex(columns=results, fill_value=0.0)
    return PlantedRates(ranges, build_rates("procedures"), labs)


def draw_procedures_and_labs(
    rng: np.random.Generator,
    visits: Visits,
    phenotype_events: Events,
    heart_failure_visits: NDArray,
) -> dict[str, tuple[NDArray, Columns]]:
    """Return, by table, each row's visit index and its other columns."""
    rates = load_planted_rates()
    coded_visit = np.concatenate([phenotype_events.visit, heart_failure_visits])
    heart_failure_rows = np.full(len(heart_failure_visits), len(rates.labs) - 1)
    rows = np.concatenate([phenotype_events.phenotype, heart_failure_rows])

    event, procedure = draw_bernoulli_by_row(rng, rates.procedures.to_numpy(), rows)
    extra_visit, _ = expand_counts(rng.poisson(BACKGROUND_PROCEDURE_RATE, len(visits)))
    extra = rng.integers(rates.procedures.shape[1], size=len(extra_visit))
    procedures = (
        np.concatenate([coded_visit[event], extra_visit]),
        {"procedure": np.concatenate([procedure, extra]).astype(np.int16)},
    )

    event, result = draw_bernoulli_by_row(rng, rates.labs.to_numpy(), rows)
    test_rates = np.array(BACKGROUND_TEST_RATES)[visits.is_inpatient.astype(int)]
    extra_visit, _ = expand_counts(rng.poisson(test_rates))
    extra_test = rng.integers(len(rates.ranges), size=len(extra_visit))
    is_abnormal = rng.random(len(extra_visit)) < BACKGROUND_ABNORMAL_FRACTION
    extra_offset = np.where(
        is_abnormal, rng.integers(len(_OFFSETS), size=len(extra_visit)), _NORMAL
    )
    visit = np.concatenate([coded_visit[event], extra_visit])
    test = np.concatenate([result // len(_OFFSETS), extra_test])
    offset = np.concatenate([result % len(_OFFSETS), extra_offset])
    repeat_counts = rng.poisson(MEAN_INPATIENT_REPEATS * visits.is_inpatient[visit])
    row, _ = expand_counts(1 + repeat_counts)
    labs = visit[row], _draw_values(rng, rates.ranges, test[row], offset[row])
    return {"procedures": procedures, "labs": labs}


def _draw_values(
    rng: np.random.Generator, ranges: pd.DataFrame, test: NDArray, offset: NDArray
) -> Columns:
    """Draw a value below, above or inside each range. A range from 0 has no value below it."""
    low, high = ranges[["low", "high"]].to_numpy(float)[test].T
    fraction = rng.uniform(0.05, 0.95, len(test))
    width = high - low
    values = [
        low - fraction * np.minimum(width, low) / 2,
        high + fraction * width,
        low + fraction * width,
    ]
    value = np.choose(offset, values).round(3)
    is_percentage = (ranges["unit"] == "%").to_numpy()[test]
    value[is_percentage] = value[is_percentage].clip(max=100)
    return {"lab": test.astype(np.int16), "value": value, "low": low, "high": high}


def build_coupled_truth(phenotype_mask: NDArray) -> pd.DataFrame:
    """Return one row per planted procedure or result of the phenotypes in `phenotype_mask`."""
    rates, tables = load_planted_rates(), []
    for mode, frame in {"procedure": rates.procedures, "lab": rates.labs}.items():
        entries = frame.iloc[:-1][phenotype_mask].rename_axis(index="phenotype", columns="code")
        table = entries.stack().rename("rate").reset_index().query("rate > 0").assign(mode=mode)
        totals = table.groupby("phenotype")["rate"].transform("sum")
        tables.append(table.assign(probability=(table["rate"] / totals).round(6)))
    return pd.concat(tables, ignore_index=True)[
        ["phenotype", "mode", "code", "probability", "rate"]
    ]
