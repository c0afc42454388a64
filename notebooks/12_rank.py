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
#       n_starts: 4
#     stored_results:
#     - benchmarks/rank
#     - benchmarks/rank_shapes
# ---

# %% [markdown]
# # How many phenotypes?
#
# {cite:t}`ho2014` took 50 phenotypes, to limit their cardiologist's workload, and left the choice
# as an open problem. Too few merge unrelated diseases, and too many split real phenotypes. Can the
# rank be selected from the data?

# %% tags=["parameters", "hide-cell"]
data = "synthetic"
study = None
profile = "quick"
seed = 0
n_patients = None
out = "_build"
n_phenotypes = [5, 10, 20, 35, 50, 80]
n_starts = 2

# %% tags=["hide-cell"]
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import seaborn as sns

import phenokin as pk
from phenokin.phenotyping import compare
from phenokin.phenotyping.lineage import lineage
from phenokin.report.lineage import plot_lineage
from phenokin.report.phenotypes import select_reportable_entries
from phenokin.runs.chapter import Chapter

run = Chapter("rank", globals())

# %% [markdown]
# ## The obvious way fails
#
# Here is a toy with three phenotypes, each on two diagnoses and three drugs of its own. Fit half
# of the patients at several ranks, project the other half, and see which rank fits them best.
# `extra_components=False` makes the phenotypes explain every order, as in the paper.

# %%
rng = np.random.default_rng(0)
loadings = rng.gamma(2, 4, (400, 3)) * (rng.random((400, 3)) < 0.4)
b, c = np.kron(np.eye(3), [[0.7], [0.3]]), np.kron(np.eye(3), [[0.5], [0.3], [0.2]])
toy = rng.poisson(np.einsum("ir,jr,kr->ijk", loadings, b, c))
toy_fits = {
    rank: pk.Limestone(rank, extra_components=False, random_state=0).fit(toy[:200])
    for rank in (1, 2, 3, 6, 12)
}

# %% tags=["nbval-check-output"]
projection_scores = {rank: model.score(toy[200:]) for rank, model in toy_fits.items()}
print("Best rank:", max(projection_scores, key=projection_scores.get))

# %% [markdown]
# The largest rank always scores best. The patients are new, but projection fits each of them
# separately, with one free parameter per phenotype.
#
# ## Holding out cells
#
# So hide half of each new patient's cells. Estimate their loadings $a_r$ from the cells $S$ that
# are seen, and score the Poisson likelihood of the rest. With $p_{jkr} = b_{jr} c_{kr}$ and
# $m_{jk} = \sum_r a_r p_{jkr}$, repeat
#
# $$a_r \leftarrow \frac{\beta \bar a_r + a_r \sum_S x_{jk} \, p_{jkr} / m_{jk}}
#                       {\beta + \sum_S p_{jkr}}.$$
#
# The weight $\beta$ shrinks a patient's loadings towards the mean, $\bar a$, so that no hidden
# order has zero probability. Cells are hidden whole: a refill is easy to predict from its first
# order.


# %% tags=["nbval-check-output"]
def compute_held_out_likelihood(model, x, is_observed, beta=0.1):
    p = np.einsum("jr,kr->jkr", *model.code_factors_.values()).reshape(x.shape[1], -1) + 1e-9
    a = mean = model.weights_ / len(model.patient_factor_)
    for _ in range(8):
        a = (beta * mean + a * ((is_observed * x / (a @ p.T)) @ p)) / (beta + is_observed @ p)
    m = a @ p.T
    return (x * np.log(m) - m)[~is_observed].sum()


x = toy[200:].reshape(200, -1)
is_observed = rng.random(x.shape) < 0.5
print(
    "By hand:",
    max(toy_fits, key=lambda rank: compute_held_out_likelihood(toy_fits[rank], x, is_observed)),
)
print("Library:", pk.Limestone("auto", random_state=0).fit(toy).n_phenotypes_)

# %% [markdown]
# One part of a split phenotype cannot predict the other parts, so splitting now lowers the score.
# The library does the same over four folds of patients. It needs no fit for each rank, because it
# merges an overcomplete fit through every lower rank.
#
# ## Fit and stability against rank
#
# These fits have no extra components either, so that the rank is the size of the whole model.

# %%
tensor = run.inputs.tensor
auto_model = run.fit(pk.Limestone("auto", random_state=seed), tensor)
fits = {
    rank: [
        run.fit(pk.Limestone(rank, extra_components=False, random_state=seed + offset), tensor)
        for offset in range(n_starts)
    ]
    for rank in sorted({*n_phenotypes, auto_model.n_phenotypes_})
}

# %% tags=["hide-input"]
selected_rank, rank_path = auto_model.n_phenotypes_, auto_model.rank_path_
stability = (
    pd.concat(
        {rank: compare.agreement(models) for rank, models in fits.items()},
        names=["n_phenotypes", "repeat"],
    )
    .melt(var_name="mode", ignore_index=False)
    .reset_index()
)
likelihood_gap = rank_path["log_likelihood"] - rank_path["log_likelihood"].max()

figure, (left, middle, right) = plt.subplots(1, 3, figsize=(9, 3.1))
left.plot(list(fits), [models[0].score(tensor) for models in fits.values()], marker="o")
left.set(title="Fit to the same patients", ylabel="Log-likelihood of a patient")
middle.errorbar(likelihood_gap.index, likelihood_gap, rank_path["standard_error"], marker=".")
middle.set(title="Held out", ylabel="Log-likelihood, less the best")
middle.set_yscale("symlog", linthresh=1)
middle.yaxis.set_major_formatter("{x:g}")
sns.lineplot(
    stability, x="n_phenotypes", y="value", hue="mode", marker="o", errorbar=("pi", 100), ax=right
)
right.set(title="Agreement between seeds", ylabel="Mean matched cosine")
for axes in left, middle, right:
    axes.axvline(selected_rank, color="0.4", linestyle="--")
    axes.set_xlabel("Number of phenotypes")
run.figure(
    figure,
    f"The phenotypes of {run.inputs.phenotype_group}; the dashed line is the chosen rank. Bars are "
    "one standard error of the gap to the best rank, on a scale that is logarithmic below -1.",
)
plausible_ranks = likelihood_gap.index[likelihood_gap + 2 * rank_path["standard_error"] >= 0]
run.glue(
    selected_rank=selected_rank, min_rank=plausible_ranks.min(), max_rank=plausible_ranks.max()
)

# %% [markdown]
# The library takes the fewest phenotypes that come within one standard error of the best:
# {glue:text}`selected_rank`. The ranks tried within two standard errors run from
# {glue:text}`min_rank` to {glue:text}`max_rank`. Where that range is wide, the data has no sharp
# answer, and the reviewer's time is as good a guide. Agreement between seeds is a diagnostic and
# not a selection criterion: a rank that is far too low can merge diseases in the same way every
# time.
#
# ## How phenotypes split
#
# Each phenotype has a parent at the rank before: the one that had most of its orders. We take the
# diagnoses that most often head a phenotype at the chosen rank, and plot those phenotypes'
# ancestors.

# %% tags=["hide-input"]
ranks = [*[rank for rank in fits if rank <= selected_rank * 0.7][-3:], selected_rank]
entries_by_rank = {
    rank: select_reportable_entries(fits[rank][0], tensor, run.mask) for rank in ranks
}
top_codes = entries_by_rank[selected_rank].groupby("phenotype")["code"].first()
leaves = top_codes[top_codes.isin(top_codes.value_counts().index[:4])].index[:12]
if len(ranks) > 1 and len(leaves):
    parents = lineage([fits[rank][0] for rank in ranks], tensor)
    figure, axes = plt.subplots(figsize=(8.5, 1 + 0.45 * len(leaves)))
    plot_lineage(parents, entries_by_rank, leaves, axes)
    run.figure(figure, "Each box names a phenotype's likeliest diagnosis and medication.")
else:
    run.show_note(
        "There is no tree to draw: no rank well under the chosen one, or nothing to show."
    )

# %% [markdown]
# Where the diagnosis changes along a line, the phenotype was merged with a more common one at the
# lower rank. A split that keeps the diagnosis and changes the drug is a candidate subtype, like the
# paper's grades of hypertension (Fig. 14). The fits are independent: the tree only describes them.
#
# ## A rank that is too low
#
# The default fit does not merge unrelated diseases to reach a rank. It lists the heaviest
# components, keeps the others in an unlisted *tail*, and gives unspecific orders to a *background*.
# A low rank then shortens the list, and the tail's share says how much is left out.

# %% tags=["hide-input"]
default_fits = {rank: run.fit(pk.Limestone(rank, random_state=seed), tensor) for rank in fits}
shares = pd.DataFrame({rank: model.shares_ for rank, model in default_fits.items()}).T
run.table(
    (100 * shares).round().astype(int).rename_axis(index="phenotypes", columns=None),
    "The percentage of orders in each part of the default fit.",
)

# %% [markdown]
# ## Is the choice right?
#
# Only planted data can say. This section always uses the simulation, and stored results on
# tensors of known rank.

# %% tags=["hide-input"]
simulated_model = run.fit(pk.Limestone("auto", random_state=seed), run.simulation.tensor)
planted = compare.factors_of_table(run.simulation.truth["phenotypes"], simulated_model.axes_)
n_planted, n_found = planted["diagnosis"].shape[1], compare.n_found(planted, simulated_model)
run.glue(n_planted=n_planted, simulated_rank=simulated_model.n_phenotypes_, n_found=n_found)
benchmarks = [run.read_stored_results(f"benchmarks/{topic}") for topic in ("rank", "rank_shapes")]
hardware = benchmarks[0].attrs["hardware"]
run.table(
    pd.concat(benchmarks, ignore_index=True).drop(columns="seconds"),
    f"The choice, and its cost beside one fit at the planted rank ({hardware}).",
    decimals=2,
    unmasked=True,
)

# %% [markdown]
# The simulation has {glue:text}`n_planted` phenotypes. The library chose
# {glue:text}`simulated_rank`, and found {glue:text}`n_found` of the planted ones. It often selects
# a few too many, because background orders are best predicted by phenotypes of their own, and it
# can join phenotypes that are rare or much alike. Real patients need not come in any whole number
# of kinds. There, the choice is the number that this many patients can support, and it may rise
# with more of them.

# %% tags=["hide-cell"]
run.check("the chosen rank", selected_rank, expected=58, within=8)
run.check(
    "the best held-out log-likelihood", rank_path["log_likelihood"].max(), expected=-71.2, within=1
)
run.check("the planted phenotypes found", n_found, expected=48, within=3)

selected_ranks = {
    "chosen rank": selected_rank,
    "chosen rank on the simulation": simulated_model.n_phenotypes_,
}
curve = rank_path["log_likelihood"].rename("value").reset_index()
results = [
    pd.DataFrame({"measure": list(selected_ranks), "value": list(selected_ranks.values())}).assign(
        source=[None, "simulation"]
    ),
    curve.assign(measure="held-out log-likelihood"),
    stability.assign(measure=stability["mode"] + " agreement").drop(columns="mode"),
]
run.save(pd.concat(results).astype({"n_phenotypes": "Int64", "repeat": "Int64"}))
