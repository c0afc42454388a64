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
#       n_repeats: 10
#       max_iter: 150
# ---

# %% [markdown]
# # Would the same phenotypes be found again?
#
# A clinician spends a day reviewing fifty phenotypes. Then someone reruns the fit. If the list
# changes, the day is lost. {cite:t}`ho2014` found a similarity above 0.70 between random starts,
# and called the phenotypes stable. How stable is a fit with a similarity of 0.70?

# %% tags=["parameters", "hide-cell"]
data = "synthetic"
study = None
profile = "quick"
seed = 0
n_patients = None
out = "_build"
n_phenotypes = 50
n_starts = 5
n_repeats = 4
max_iter = 80

# %% tags=["hide-cell"]
from itertools import combinations, product

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import seaborn as sns

import phenokin as pk
from phenokin.phenotyping import compare
from phenokin.phenotyping.perturbation import permute_tensor, sample_rank_one_tensor
from phenokin.report.intervals import compute_pair_pseudo_values, make_error_bar
from phenokin.report.verdicts import limestone_measures as measures
from phenokin.runs.chapter import Chapter
from phenokin.runs.verdicts import Evidence, show_verdicts

run = Chapter("stability", globals())

# %% [markdown]
# ## Pairing two fits
#
# Two fits list their phenotypes in any order, so they must be paired first. The similarity of two
# columns is their cosine, $a^\top b \,/\, \lVert a \rVert \lVert b \rVert$. The paper pairs
# greedily: the best pair, then the best of the rest. That can leave a phenotype matched to an
# unrelated one.

# %% tags=["nbval-check-output"]
first_factor = np.array([[3, 1], [4, 0]])  # codes x phenotypes
second_factor = np.array([[4, 0], [3, 1]])
norms = np.outer(np.linalg.norm(first_factor, axis=0), np.linalg.norm(second_factor, axis=0))
print(first_factor.T @ second_factor / norms)
for greedy in True, False:
    pairs = compare.match({"drug": first_factor}, {"drug": second_factor}, greedy=greedy)
    print("greedy " if greedy else "optimal", pairs["drug"].round(2).tolist())

# %% [markdown]
# Greedy matching takes 0.96 and is left with 0. Optimal matching, which has the highest total,
# gets 0.8 twice. We report both.
#
# ## The paper's experiment
#
# Fit the tensor of {glue:text}`group` from {glue:text}`n_starts` starts, stop after more and more
# iterations, and compare every two starts in each mode.


# %%
def fit_starts(tensor, solver, start_count=n_starts, **settings):
    template = pk.Limestone(n_phenotypes, solver=solver, **settings)
    return [
        run.fit(template.set_params(random_state=seed + offset), tensor)
        for offset in range(start_count)
    ]


tensor = run.inputs.tensor.with_coupled({})
iteration_limits = sorted({min(limit, max_iter) for limit in (3, 10, 30, 80)} | {max_iter})
fits = {limit: fit_starts(tensor, "cp-apr", max_iter=limit) for limit in iteration_limits}

# %% tags=["hide-input"]
modes, tables = ["patient", *tensor.axes], {}
for (limit, models), matching in product(fits.items(), ["greedy", "optimal"]):
    cosines = pd.DataFrame.from_dict(
        {
            (i, j): compare.match_fits(models[i], models[j], greedy=matching == "greedy").mean()
            for i, j in combinations(range(n_starts), 2)
        },
        orient="index",
    )
    pseudo_values = cosines[modes].apply(compute_pair_pseudo_values)
    tables[limit, matching] = pseudo_values.reset_index(drop=True)
similarity = pd.concat(tables, names=["iterations", "matching", "repeat"]).reset_index()
similarity = similarity.melt(["iterations", "matching", "repeat"], var_name="mode")

figure, axes = plt.subplots()
style = {"hue": "mode", "style": "matching", "errorbar": make_error_bar(), "err_style": "bars"}
sns.lineplot(similarity, x="iterations", y="value", ax=axes, **style)
axes.axhline(0.7, color="0.4", linestyle=":")
axes.set(xlabel="Iterations of CP-APR", ylabel="Mean cosine between starts")
sns.move_legend(axes, "upper left", bbox_to_anchor=(1, 1), frameon=False)
run.figure(
    figure,
    "Similarity between starts, with 95% intervals (Limestone's Fig. 7b). The paper's diagnoses "
    "and medications ended above the dotted line.",
)
run.glue(group=run.inputs.phenotype_group, n_starts=n_starts, rank=n_phenotypes)

# %% [markdown]
# ## Agreement without phenotypes
#
# A mean hides what a reviewer cares about: 0.75 can be three phenotypes that match perfectly and
# one that has no partner at all. Call two phenotypes the same when their diagnosis cosine times
# their medication cosine is over 0.9, and count them.
#
# But starts can agree where there is nothing to find. We make two such tensors. In the *permuted*
# one, diagnoses and drugs are shuffled among the cells. In the *rank-one* one, every order draws
# its codes from the overall frequencies, so it has one phenotype. On each we compare starts, and
# also refit on random halves of the patients, as `model.recurrence(tensor)` does. There a phenotype
# counts only if the other half has its codes together more often than chance. The search's start is
# not random, so its seeds agree on any tensor that is too small for it to sample patients.

# %%
tensors = {
    "the data": tensor,
    "permuted": permute_tensor(tensor, seed),
    "rank one": sample_rank_one_tensor(tensor, seed),
}
start_similarity, recurrence, rows = {}, {}, []
for (name, counts), solver in product(tensors.items(), ["cp-apr", "search"]):
    is_data = name == "the data"
    settings = {"max_iter": max_iter} if solver == "cp-apr" else {}
    start_count = n_starts if is_data and solver == "cp-apr" else 2
    models = fit_starts(counts, solver, start_count, **settings)
    key, half_count = (solver, name), n_repeats if is_data else min(n_repeats, 2)
    start_similarity[key] = measures.measure_start_similarity(models)
    recurrence[key] = measures.measure_recurrence(models[0], counts, half_count)
    from_seed = compare.recurrence(models[0], models[1:])["recurrence"].sum()
    rows.append(
        (*key, start_similarity[key].mean(), from_seed, recurrence[key].mean() * n_phenotypes)
    )

# %% tags=["hide-input"]
MEASURES = ["similarity of starts", "found from another start", "found in half the patients"]
summary = pd.DataFrame(rows, columns=["method", "tensor", *MEASURES])
summary = summary.sort_values("method", kind="stable").set_index(["method", "tensor"])
run.table(
    summary,
    f"The paper's similarity in the worse mode, and how many of {n_phenotypes} phenotypes a refit "
    "finds on average.",
    decimals=2,
    anchor="null-table",
)
paper_values, paper_null = (
    {
        "start_similarity": start_similarity["cp-apr", name],
        "resampled_recurrence": recurrence["cp-apr", name],
    }
    for name in ("the data", "permuted")
)
default_values, default_null = (
    {"resampled_recurrence": recurrence["search", name]} for name in ("the data", "permuted")
)
verdicts = show_verdicts(
    run,
    Evidence(paper_values, paper_null),
    f"Means and 95% intervals over {n_starts} starts, or {n_repeats} halves. The null is the "
    "permuted tensor.",
    default_evidence=Evidence(default_values, default_null),
    anchor="verdicts",
)
on_rank_one = summary.xs("rank one", level="tensor")
run.glue(
    cp_apr_rank_one=on_rank_one.loc["cp-apr", MEASURES[0]],
    search_rank_one=on_rank_one.loc["search", MEASURES[0]],
    rank_one_from_seed=on_rank_one.loc["search", MEASURES[1]],
    rank_one_in_half=on_rank_one.loc["search", MEASURES[2]],
)

# %% [markdown]
# The paper's claim that starts agree {glue:text}`start_similarity_verdict` here, at
# {glue:text}`start_similarity_figure`. On the rank-one tensor, CP-APR's starts score
# {glue:text}`cp_apr_rank_one:.2f`, and the search's {glue:text}`search_rank_one:.2f`. There another
# seed of the search finds {glue:text}`rank_one_from_seed:.0f` of its components, and a refit on
# half the patients {glue:text}`rank_one_in_half:.0f`. Starts share the data's noise, so their
# agreement can come from the solver alone. Only other patients test the phenotypes.
#
# By that test, the claim that most phenotypes recur {glue:text}`resampled_recurrence_verdict` for
# CP-APR, and {glue:text}`default_resampled_recurrence_verdict` for the search.
#
# ## Recovery of the planted phenotypes
#
# Fits can agree and all be wrong. The paper had no way to tell. The simulation's phenotypes are
# known, so this section always uses it.

# %%
simulated_tensor = run.simulation.tensor
planted = compare.factors_of_table(run.simulation.truth["phenotypes"], simulated_tensor.axes)
simulated_fits = {
    "cp-apr": fit_starts(simulated_tensor, "cp-apr", max_iter=max_iter),
    "search": fit_starts(simulated_tensor, "search", 2),
}
found_counts = {
    method: pd.Series([compare.n_found(planted, model) for model in models])
    for method, models in simulated_fits.items()
}

# %% tags=["hide-input"]
figure, axes = plt.subplots()
for color, (method, models) in zip(sns.color_palette(), simulated_fits.items(), strict=False):
    for start_index, model in enumerate(models):
        congruence = np.sort(compare.match(planted, model.code_factors_)["product"])[::-1]
        positions = np.arange(1, len(congruence) + 1)
        axes.plot(
            positions, congruence, color=color, alpha=0.7, label=None if start_index else method
        )
axes.axhline(compare.MATCH_THRESHOLD, color="0.4", linestyle=":", label="counts as found")
axes.set(xlabel="Planted phenotypes, best recovered first", ylabel="Likeness to its partner")
axes.legend()
run.figure(figure, "Recovery of the planted phenotypes, one line a start.")
run.glue_unmasked(
    n_planted=planted["diagnosis"].shape[1],
    n_found_cp_apr=found_counts["cp-apr"].mean(),
    n_found_search=found_counts["search"].mean(),
)

# %% [markdown]
# Of {glue:text}`n_planted` planted phenotypes, a start of CP-APR finds
# {glue:text}`n_found_cp_apr:.0f` on average, and the search {glue:text}`n_found_search:.0f`. Even
# the best fit need not find them all, since a rare phenotype has few patients among the cases.
#
# [The next chapter](05_perturbation.ipynb) keeps the patients, and perturbs their counts.

# %% tags=["hide-cell"]
on_data = summary.xs("the data", level="tensor")
run.check("CP-APR's agreement", on_data.loc["cp-apr", MEASURES[0]], expected=0.8, within=0.06)
run.check("the search's recurrence", on_data.loc["search", MEASURES[2]], expected=46, within=3)
run.check(
    "the phenotypes that the search found", found_counts["search"].mean(), expected=47, within=2
)
recovery = pd.concat(found_counts, names=["method", "repeat"]).reset_index(name="value")
results = [
    summary.reset_index().melt(["method", "tensor"], var_name="measure"),
    recovery.assign(tensor="the data", measure="planted phenotypes found", source="simulation"),
]
run.save(pd.concat(results))
