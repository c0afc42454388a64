# ---
# jupyter:
#   jupytext:
#     formats: ipynb,py:percent
#     notebook_metadata_filter: phenokin,-jupytext.text_representation.jupytext_version
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
#   phenokin:
#     needs: tensor
#     paper:
#       n_starts: 10
#     stored_results:
#     - benchmarks/limestone_objective
# ---

# %% [markdown]
# # Does CP-APR converge?
#
# {cite:t}`ho2014` watched the objective flatten, and concluded that 80 iterations are enough.
# A flat curve shows that the updates have become small. Has the solver also reached a good optimum?

# %% tags=["parameters", "hide-cell"]
data = "synthetic"
study = None
profile = "quick"
seed = 0
n_patients = None
out = "_build"
n_phenotypes = 50
n_starts = 5
max_iter = 150

# %% tags=["hide-cell"]
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import seaborn as sns

import phenokin as pk
from phenokin.phenotyping.perturbation import permute_tensor
from phenokin.report.intervals import compute_split_intervals, format_intervals, make_error_bar
from phenokin.report.verdicts.limestone_measures import measure_convergence
from phenokin.runs.chapter import Chapter
from phenokin.runs.verdicts import Evidence, format_verb_phrase, show_verdicts

run = Chapter("convergence", globals())

# %% [markdown]
# ## The update
#
# The solver minimises the negative Poisson log-likelihood $f = \sum m - x \log m$ over all cells.
# Hold every mode but one fixed. With the tensor unfolded into a matrix $X$, the rates are
# $M = B\,\Pi^\top$: $B$ is the free factor times the weights, and $\Pi$ holds the products of
# the other factors. The columns of $\Pi$ sum to one, so the gradient is
#
# $$\frac{\partial f}{\partial B} = 1 - \Phi, \qquad \Phi = (X \oslash B\,\Pi^\top)\,\Pi.$$
#
# Now divide each count among the phenotypes in proportion to their rates. By Jensen's inequality,
# $\sum b' - b\,\Phi \log b'$ plus a constant lies above $f$ at any new entries $b'$, and touches it
# at the present ones. Its minimum is the update of {cite:t}`chi2012`,
#
# $$B \leftarrow B \ast \Phi,$$
#
# which therefore never raises $f$. Cells with no count drop out of $\Phi$, so the cost is
# proportional to the number of non-zeros. CP-APR takes ten such steps in each mode in turn, and
# calls that an iteration.


# %%
def run_iteration(X, weights, factors):
    for mode in range(3):
        first_factor, second_factor = factors[:mode] + factors[mode + 1 :]
        Pi = (first_factor[:, None] * second_factor).reshape(-1, len(weights))
        unfolded = np.moveaxis(X, mode, 0).reshape(X.shape[mode], -1)
        B = factors[mode] * weights
        for _ in range(10):
            B = B * (unfolded / (B @ Pi.T) @ Pi)
        weights = B.sum(axis=0)
        factors[mode] = B / weights
    return weights, factors


# %% [markdown]
# Run it on a toy tensor, and compare with the library from the same initialization.

# %% tags=["nbval-check-output"]
X = np.arange(1, 25).reshape(4, 3, 2) % 5 + 1
initial_factors = [np.linspace([1, 2], [2, 1], size) / (1.5 * size) for size in X.shape]
library_model = pk.Limestone(
    2, solver="cp-apr", init=initial_factors, max_iter=4, tol=0, dtype="float64"
).fit(X)

weights, factors = np.ones(2), list(initial_factors)
for library_objective in library_model.history_["objective"]:
    weights, factors = run_iteration(X, weights, factors)
    M = np.einsum("r,ir,jr,kr->ijk", weights, *factors)
    print(f"by hand {np.sum(M - X * np.log(M)):.6f}   library {library_objective:.6f}")

# %% [markdown]
# The two agree. The library adds one rule that this toy does not need: a multiplicative update
# cannot change a zero, so a zero entry with a negative gradient is set to a small positive value.
#
# ## The paper's curve
#
# Now the tensor of {glue:text}`group`, from {glue:text}`n_starts` random starts. Beside the
# objective is the solver's convergence criterion, the KKT violation
# $\max \lvert \min(B, 1 - \Phi) \rvert$, which is zero only at a stationary point.


# %%
def fit_starts(tensor, start_count):
    template = pk.Limestone(n_phenotypes, solver="cp-apr", max_iter=max_iter)
    return [
        run.fit(template.set_params(random_state=seed + offset), tensor)
        for offset in range(start_count)
    ]


tensor = run.inputs.tensor.with_coupled({})
cp_apr_models = fit_starts(tensor, n_starts)
# Without its background and tail, the search fits the same model as CP-APR.
search = run.fit(pk.Limestone(n_phenotypes, extra_components=False, random_state=seed), tensor)

# %% tags=["hide-input"]
iterations = pd.RangeIndex(1, max_iter + 1, name="iteration")
histories = [model.history_.reindex(iterations, method="ffill") for model in cp_apr_models]
curves = pd.concat(dict(enumerate(histories)), names=["start"]).reset_index()
search_state = search.history_.iloc[-1]
search_color = sns.color_palette()[1]

figure, (left, right) = plt.subplots(1, 2, figsize=(8, 3.4))
later_curves = curves[curves["iteration"] >= min(3, max_iter)]
style = {"x": "iteration", "errorbar": make_error_bar()}
sns.lineplot(later_curves, y="objective", label="cp-apr", ax=left, **style)
style = {"x": "iteration", "units": "start", "estimator": None, "linewidth": 0.7}
sns.lineplot(curves, y="kkt_violation", ax=right, **style)
left.axhline(search_state["objective"], color=search_color, label="search, at its end")
right.axhline(search_state["kkt_violation"], color=search_color)
right.axhline(cp_apr_models[0].tol, color="0.4", linestyle=":", label="CP-APR's tolerance")
left.set(xlabel="Iteration", ylabel="Objective")
right.set(xlabel="Iteration", ylabel="KKT violation", yscale="log")
left.legend()
right.legend()
run.figure(
    figure,
    "Left, the mean objective from the third iteration on, with its 95% interval (Limestone's "
    "Fig. 7a). Right, the KKT violation of each start.",
)

shares = pd.DataFrame(map(measure_convergence, cp_apr_models))
null_models = fit_starts(permute_tensor(tensor, seed), min(n_starts, 3))
verdicts = show_verdicts(
    run,
    Evidence(shares, pd.DataFrame(map(measure_convergence, null_models))),
    f"Means and 95% intervals over the starts. The fall is from iteration 1 to {max_iter}. The "
    "null is the tensor with its diagnoses and drugs permuted.",
    anchor="verdicts",
    glue_prefix=None,
)
verdict_texts = [
    f"by iteration {verdict.claim_key.removeprefix('fall_by_')} {format_verb_phrase(verdict)}"
    for verdict in verdicts
]
final_states = pd.DataFrame([model.history_.iloc[-1] for model in cp_apr_models])
cp_apr_objective = final_states["objective"].mean()
run.glue(
    group=run.inputs.phenotype_group,
    n_starts=n_starts,
    verdicts="; ".join(verdict_texts) or "is not judged, as max_iter is too low",
    n_converged=sum(model.n_iter_ < max_iter for model in cp_apr_models),
    max_iter=max_iter,
    cp_apr_objective=format_intervals(
        compute_split_intervals(final_states[["objective"]], test_share=0), ",.0f"
    ).iloc[0],
    search_objective=search.objective_,
)

# %% [markdown]
# The paper saw most of the fall by iteration 30, little after 80, and none after 120. Here its
# claim about the fall {glue:text}`verdicts`. A curve that flattens on permuted data too describes
# the update rule, and says nothing about phenotypes.
#
# {glue:text}`n_converged` of the {glue:text}`n_starts` starts met the KKT tolerance before
# iteration {glue:text}`max_iter`. The test looks at the single worst entry, so it is a strict one,
# and the search does not aim for it either.
#
# What matters more is *where* the curve flattens. CP-APR ends at {glue:text}`cp_apr_objective`,
# and the search at {glue:text}`search_objective:,.0f`, on the same objective: here it has no
# background or tail. Lower is better. A start can converge to a local optimum in which one
# component covers two phenotypes, and two components share another. More iterations cannot leave
# it. [The manual](../book/limestone.md) says how the search avoids such optima.
#
# ## Objective against time
#
# Iterations of different solvers cost different amounts, so the fair axis is seconds. These are
# stored from a benchmark on a tensor of the paper's size with 50 planted phenotypes.

# %% tags=["hide-input"]
timings = run.read_stored_results("benchmarks/limestone_objective")
figure, axes = plt.subplots()
for solver, marker_format in (("cp-apr", "o-"), ("search", "D"), ("pyttb", "s")):
    points = timings[timings["solver"] == solver]
    label = f"pyttb after {points['iterations'].max()} iterations" if solver == "pyttb" else solver
    axes.plot(points["seconds"], points["objective"] / 1e6, marker_format, label=label)
axes.set(xscale="log", xlabel="Seconds", ylabel="Objective, in millions")
axes.legend(loc="upper center")
run.figure(
    figure,
    "Objective against seconds: CP-APR stopped after 2 to 80 iterations, five whole searches, and "
    f"pyttb's CP-APR from the same start as ours ({timings.attrs['hardware']}).",
)

# %% [markdown]
# A lower objective is a better fit to these counts. Whether it also means the same phenotypes
# every time is [the next question](04_stability.ipynb).

# %% tags=["hide-cell"]
run.check("CP-APR's objective", cp_apr_objective, expected=30400, within=1200)
run.check("the search's objective", search.objective_, expected=25400, within=300)
results = {
    "cp-apr": shares.join(final_states.reset_index(drop=True)),
    "search": search.history_.tail(1).reset_index(drop=True),
}
results = pd.concat(results, names=["method", "repeat"]).reset_index()
run.save(results.melt(["method", "repeat"], var_name="measure").dropna())
