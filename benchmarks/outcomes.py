"""How often the 95% intervals of `describe_phenotypes` hold a planted ratio.

python -m benchmarks.outcomes
"""

from typing import Any

import numpy as np
import pandas as pd

import phenokin as pk
from benchmarks.harness import store_results
from phenokin.phenotyping.description import analyze_phenotypes
from tests.support import planted_outcomes as planted

STUDY_COUNT, DRAW_COUNT = 5, 50
SCENARIOS: dict[str, dict[str, Any]] = {
    "no effect": {"ratio": 1},
    "no effect, risk follows orders": {"ratio": 1, "care_measure": "orders"},
    "one harmful phenotype": {"ratio": 2},
    "one harmful, all rare": {"ratio": 2, "prevalence": 0.02},
    "no effect, unrecorded need": {"ratio": 1, "care_measure": "latent"},
}


def estimate_ratios(
    seed: int, is_dated: bool, ratio: float, prevalence: float = 0.3, care_measure: str = "visits"
) -> pd.DataFrame:
    """Draw `DRAW_COUNT` outcomes for one cohort, in which one phenotype has the `ratio`."""
    study = planted.make_planted_study(1000, seed, prevalence)
    rng = np.random.default_rng([seed, 1])
    risks = study.compute_log_risks(np.log(ratio), care_measure)
    outcomes = {
        f"draw_{index}": planted.draw_event_dates(risks, rng)
        if is_dated
        else (rng.logistic(size=len(risks)) < risks - 2).astype(int)
        for index in range(DRAW_COUNT)
    }
    periods = study.build_periods(rng.integers(30, planted.LAST_DAY, len(risks)))
    records = study.build_records(periods, **outcomes)
    cohort = pk.select_cohort(records, ["E11"], window_end_days=planted.WINDOW_END_DAY)
    model, phenotypes = planted.fit_planted_model(records, cohort)
    rows = analyze_phenotypes(model, records, cohort, outcomes=list(outcomes)).associations
    return rows.assign(planted=np.where(rows["phenotype"] == phenotypes[0], ratio, 1))


def measure_coverage(name: str, is_dated: bool, first_seed: int) -> list[dict[str, Any]]:
    seeds = range(first_seed, first_seed + STUDY_COUNT)
    table = pd.concat(estimate_ratios(seed, is_dated, **SCENARIOS[name]) for seed in seeds)
    return [
        {
            "scenario": name,
            "measure": measure,
            "planted": int(ratio),
            "median_unadjusted": rows["unadjusted"].median(),
            "median_adjusted": rows["estimate"].median(),
            "intervals": len(rows),
            "percent_covering": 100 * (rows["lower"].le(ratio) & rows["upper"].ge(ratio)).mean(),
        }
        for (measure, ratio), rows in table.dropna(subset="estimate").groupby(
            ["measure", "planted"]
        )
    ]


if __name__ == "__main__":
    settings = [(name, is_dated) for name in SCENARIOS for is_dated in (False, True)]
    results = [measure_coverage(*setting, 100 * index) for index, setting in enumerate(settings)]
    store_results("outcome_coverage", [row for rows in results for row in rows])
