"""A simulated health system that provides the data for both papers, with its ground truth.

The phenotypes, signs and risks are model-written and not clinically validated. "Planted" means
defined in the TOML files of `planted/`, and therefore known exactly.

`simulation.simulate` is the entry point. For each block of patients, `block.simulate_block` draws
the `population`, their `visits`, and the `events`, `early_signs` and any `procedures_and_labs` at
those visits; `observation` optionally censors them. `dataframes` then converts the integer columns
to labeled tables.

Tables depend on the order of the random draws. Reordering them invalidates every stored result.
"""

from data_synth.simulation import FULL_SIZE, MAX_PATIENTS, HealthSystem, simulate

__all__ = ["FULL_SIZE", "MAX_PATIENTS", "HealthSystem", "simulate"]
