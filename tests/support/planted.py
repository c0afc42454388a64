"""Count tensors with planted phenotypes, for the benchmarks and the tests."""

import numpy as np
from scipy import sparse


def make_planted_tensor(
    shape: tuple[int, ...] = (31_815, 169, 471),
    rank: int = 50,
    noise: float = 0.08,
    overlap: float = 0.8,
    uniform_noise: bool = False,
    seed: int = 0,
) -> tuple[sparse.coo_array, list[np.ndarray]]:
    """Return Poisson counts and their true factors. The defaults give the paper's size.

    A phenotype has 1-4 codes of the first mode and 2-7 of each other, drawn with frequency
    1 / (index + 1) ** ``overlap`` and given Dirichlet(3) weights. Phenotype r is in
    0.35 / r ** 0.6 of patients, at intensity Gamma(2, 4). Background orders, ``noise`` times as
    many, fall on random patients and on codes by that frequency, or uniformly.
    """
    rng = np.random.default_rng(seed)
    n_patients, *sizes = shape
    frequencies = [np.arange(1, size + 1) ** -overlap for size in sizes]
    frequencies = [weights / weights.sum() for weights in frequencies]
    factors = [np.zeros((size, rank)) for size in shape]
    orders = []
    for r in range(rank):
        has_phenotype = rng.random(n_patients) < 0.35 / (r + 1) ** 0.6
        factors[0][has_phenotype, r] = rng.gamma(2, 4, has_phenotype.sum())
        cells = [np.repeat(np.arange(n_patients), rng.poisson(factors[0][:, r]))]
        for mode, size in enumerate(sizes):
            n_codes = min(rng.integers(1, 5) if mode == 0 else rng.integers(2, 8), size)
            codes = rng.choice(size, n_codes, replace=False, p=frequencies[mode])
            weights = factors[mode + 1][codes, r] = rng.dirichlet(np.full(n_codes, 3.0))
            cells.append(rng.choice(codes, len(cells[0]), p=weights))
        orders.append(np.array(cells, np.int32))
    n_noise = round(noise * sum(cells.shape[1] for cells in orders))
    background = [rng.choice(len(p), n_noise, p=None if uniform_noise else p) for p in frequencies]
    orders.append(np.array([rng.integers(n_patients, size=n_noise), *background], np.int32))
    coords = np.concatenate(orders, axis=1)
    counts = sparse.coo_array((np.ones(coords.shape[1], np.int32), tuple(coords)), shape=shape)
    counts.sum_duplicates()
    return counts, factors
