"""`n_phenotypes="auto"` against planted ranks, and its cost beside one fit at the planted rank.

python -m benchmarks.rank [ranks | shapes]
"""

import argparse
from typing import Any

import phenokin as pk
from benchmarks.harness import store_results, time_call
from tests.support.planted import make_planted_tensor

DEFAULT_SHAPE = (6_000, 200, 400)
RANKS = {
    f"rank {rank}": {"shape": DEFAULT_SHAPE, "rank": rank}
    for rank in (8, 10, 14, 20, 28, 40, 56, 68, 80)
}
SHAPES: dict[str, dict[str, Any]] = {
    "the paper's size": {"shape": (31_815, 169, 471), "rank": 50},
    "many patients": {"shape": (60_000, 120, 300), "rank": 8},
    "few patients": {"shape": (800, 169, 471), "rank": 16},
    "few codes": {"shape": (5_000, 40, 60), "rank": 12},
    "no noise": {"shape": DEFAULT_SHAPE, "rank": 8, "noise": 0.0},
    "30% noise": {"shape": DEFAULT_SHAPE, "rank": 8, "noise": 0.3},
    "uniform noise": {"shape": DEFAULT_SHAPE, "rank": 24, "uniform_noise": True},
    "heavy overlap": {"shape": DEFAULT_SHAPE, "rank": 32, "overlap": 1.4},
    "two modes": {"shape": (6_000, 300), "rank": 20},
    "four modes": {"shape": (4_000, 169, 471, 80), "rank": 20},
}


def measure_rank_selection(name: str, seed: int, **settings: Any) -> dict[str, Any]:
    tensor = pk.CountTensor(make_planted_tensor(seed=seed, **settings)[0])
    planted_rank = settings["rank"]
    for rank in (planted_rank, planted_rank * 3 // 2, planted_rank // 2):  # Load the kernels.
        pk.Limestone(rank, max_iter=1).fit(tensor[:150])
    model, seconds = time_call(pk.Limestone("auto", random_state=seed).fit, tensor)
    single_fit_seconds = time_call(pk.Limestone(planted_rank, random_state=seed).fit, tensor)[1]
    return {
        "tensor": name,
        "planted": planted_rank,
        "chosen": model.n_phenotypes_,
        "error": model.n_phenotypes_ / planted_rank - 1,
        "seconds": seconds,
        "times one fit": seconds / single_fit_seconds,
    }


if __name__ == "__main__":
    parts = {"ranks": ("rank", RANKS, 900), "shapes": ("rank_shapes", SHAPES, 1000)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=list(parts))
    selected_part = parser.parse_args().part
    for part, (topic, tensors, first_seed) in parts.items():
        if selected_part in (None, part):
            seeded = enumerate(tensors.items(), start=first_seed)
            rows = [measure_rank_selection(name, seed, **kw) for seed, (name, kw) in seeded]
            store_results(topic, rows)
