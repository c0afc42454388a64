"""pyttb's CP-APR, run in the peers' environment."""

import numpy as np
import pyttb


def time_cp_apr(path: str, n_iterations: int) -> dict[str, object]:
    """Time pyttb's iterations alone, from the stored factors, with all ten inner steps."""
    stored = np.load(path)
    counts = pyttb.sptensor(stored["cells"], stored["counts"][:, None], tuple(stored["shape"]))
    init = pyttb.ktensor([np.asfortranarray(stored[f"start_{n}"]) for n in range(3)])
    _, _, log = pyttb.cp_apr(
        counts,
        init.ncomponents,
        algorithm="mu",
        init=init,
        maxiters=n_iterations,
        stoptol=0.0,
        printitn=0,
    )
    return {
        "seconds": log["totalTime"],
        "inner_steps": log["nTotalIters"],
        "objective": -log["obj"],
    }
