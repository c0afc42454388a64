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
#     - benchmarks/limestone_methods
# ---

# %% [markdown]
# # From orders to phenotypes
#
# A hospital's orders say who was given what, and for which diagnosis. Nobody wrote down which
# *kinds* of patient those orders describe. Can the kinds be inferred from the orders alone, in a
# form short enough for a clinician to check? That is the aim of Limestone {cite:p}`ho2014`.

# %% tags=["parameters", "hide-cell"]
data = "synthetic"
study = None
profile = "quick"
seed = 0
n_patients = None
out = "_build"
n_phenotypes = 50
threshold = 0.05
n_starts = 5

# %% tags=["hide-cell"]
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import seaborn as sns
from sklearn.base import clone

import phenokin as pk
from phenokin.phenotyping import compare, evaluation
from phenokin.phenotyping.perturbation import permute_tensor
from phenokin.report.browser import show_browser
from phenokin.report.phenotypes import (
    build_phenotype_table,
    plot_phenotype,
    select_reportable_entries,
    select_reportable_pairs,
)
from phenokin.report.verdicts import limestone_measures as measures
from phenokin.runs.chapter import Chapter
from phenokin.runs.verdicts import Evidence, show_verdicts

run = Chapter("phenotypes", globals())

# %% [markdown]
# ## The fitted phenotypes
#
# Count the orders by patient, diagnosis and medication, and factorise that tensor. The cards are
# from this library's default solver, the search. The paper's solver, CP-APR, joins it below.


# %%
def fit_limestone(tensor, solver, repeat=0):
    settings = {"solver": solver, "threshold": threshold, "random_state": seed + repeat}
    return run.fit(pk.Limestone(n_phenotypes, **settings), tensor)


full_tensor = run.inputs.tensor
model = fit_limestone(full_tensor, "search")
recurrence = model.recurrence(full_tensor, n_starts)["recurrence"]

# %% tags=["hide-input"]
caption = f"The phenotypes of {run.inputs.phenotype_group}."
show_browser(model, full_tensor, run.mask, recurrence, records=run.inputs.records, caption=caption)
phenotype_table = build_phenotype_table(model, full_tensor, run.mask)
phenotype_table["recurs"] = [f"{share:.0%}" for share in recurrence[phenotype_table.index]]
mode_sizes = [f"{len(names):,} {mode} codes" for mode, names in full_tensor.axes.items()]
run.glue(
    group=run.inputs.phenotype_group,
    n_patients=run.mask.count(len(full_tensor)),
    mode_sizes=" by ".join(mode_sizes),
    listed_share=f"{float(run.mask.round_scores(model.shares_['listed'])):.0%}",
    n_shown=len(phenotype_table),
    n_withheld=len(model.summary_) - len(phenotype_table),
)
run.glue_unmasked(threshold=threshold, n_starts=n_starts)
saved_model, saved_table = model, phenotype_table
if len(phenotype_table) < n_phenotypes / 4:
    for rank in [rank for rank in (20, 10, 5) if rank < n_phenotypes]:
        coarse_model = run.fit(clone(model).set_params(n_phenotypes=rank), full_tensor)
        rows = build_phenotype_table(coarse_model, full_tensor, run.mask)
        if len(rows) > len(saved_table):
            saved_model, saved_table = coarse_model, rows
if saved_model is not model:
    caption = (
        f"With so few patients, most of {n_phenotypes} phenotypes are too small to show. These are "
        f"from a fit with {saved_model.n_phenotypes}, which is the one that the build saves."
    )
    show_browser(saved_model, full_tensor, run.mask, caption=caption, anchor="coarse-phenotypes")

# %% [markdown]
# The tensor of {glue:text}`group` is {glue:text}`n_patients` patients by {glue:text}`mode_sizes`.
#
# Each card is a phenotype. A bar is the chance that one of its orders has that code. Its stability
# is the share of {glue:text}`n_starts` refits, each on a random half of the patients, that found it
# too. Its patients are those who are expected to have half an order or more from it. A *caution*
# marks a phenotype that is mostly one patient, that lists a pairing which nobody was ever given, or
# whose lists hold under half of its orders. In the simulation, a name such as *Filler class 005* is
# a placeholder with no clinical meaning: it gives the medication axis a realistic long tail.
#
# The phenotypes take {glue:text}`listed_share` of the orders. The search gives the others to a
# background and to a tail of rarer components, which it does not list.
#
# The page shows {glue:text}`n_shown` phenotypes and withholds {glue:text}`n_withheld`. On real
# records it withholds a phenotype or a code of under 11 patients, an entry of under 11 orders, and
# one patient's phenotype.

# %% [markdown]
# ## What a phenotype is
#
# Patient $i$'s count of diagnosis $j$ with medication $k$ is taken to be Poisson, at the rate
#
# $$m_{ijk} = \sum_{r=1}^{R} \lambda_r \, a_{ir} \, b_{jr} \, c_{kr}.$$
#
# Phenotype $r$ accounts for $\lambda_r$ orders. Each picks its patient by $a_r$, its diagnosis by
# $b_r$ and its medication by $c_r$, and each of those sums to one. Here are three patients and two
# phenotypes: hypertension with two drugs, and diabetes with one.

# %% tags=["nbval-check-output"]
orders = np.array([[8, 0], [4, 2], [0, 6]])  # patients x phenotypes: lambda times a
b = np.array([[1, 0], [0, 1]])  # hypertension, diabetes
c = np.array([[0.75, 0], [0.25, 0], [0, 1]])  # ACE inhibitor, thiazide, sulfonylurea
toy = np.einsum("ir,jr,kr->ijk", orders, b, c)
print(toy[1])

# %% [markdown]
# That is the second patient's slice. Given only the counts, the library recovers the factors.

# %% tags=["nbval-check-output"]
toy_model = pk.Limestone(2, random_state=0).fit(toy)
print(toy_model.code_factors_["medication"].round(2))
print(toy_model.transform(toy).round(1))

# %% [markdown]
# ## Are the definitions short?
#
# A fit gives every code some probability in every phenotype. The paper saw that most are tiny, and
# dropped those under 0.05. The threshold here is {glue:text}`threshold`. From here on we
# leave out any procedures and labs, which the paper did not have.

# %%
SOLVERS = ["cp-apr", "search"]
tensor = full_tensor.with_coupled({})
models = {solver: fit_limestone(tensor, solver) for solver in SOLVERS}

# %% tags=["hide-input"]
entries = pd.concat(
    pd.DataFrame(
        {"solver": solver, "mode": mode, "value": factor[factor > measures.MIN_PLOTTED_ENTRY]}
    )
    for solver, fitted in models.items()
    for mode, factor in fitted.code_factors_.items()
).reset_index(drop=True)
lengths = pd.concat(
    {solver: fitted.phenotypes_ for solver, fitted in models.items()}, names=["solver"]
)
lengths = lengths.groupby(["solver", "mode", "phenotype"]).size().rename("codes").reset_index()

figure, grid = plt.subplots(2, 2, figsize=(7.5, 5), sharey="row", sharex="row")
for solver, (top, bottom) in zip(SOLVERS, grid.T, strict=True):
    style = {"hue": "mode", "multiple": "dodge", "shrink": 0.85}
    values, sizes = entries[entries["solver"] == solver], lengths[lengths["solver"] == solver]
    sns.histplot(values, x="value", bins=np.linspace(0, 1, 21), ax=top, **style)
    top.set(title=solver, xlabel="Probability of a code", ylabel="Entries", yscale="log")
    sns.histplot(sizes, x="codes", discrete=True, legend=False, ax=bottom, **style)
    bottom.set(xlabel="Codes in a definition", ylabel="Phenotypes")
run.figure(
    figure,
    "Above, factor entries over one in a million (Limestone's Fig. 9). "
    "Below, the length of each list after the cut (Fig. 10). In the paper no list had more than 7 "
    "codes, and 12 of 50 phenotypes had one diagnosis.",
)

# %% [markdown]
# The threshold affects only the displayed definitions. `transform` uses the full factors, because
# an order whose pairing was dropped from every definition would otherwise be ignored.
#
# ## Why a tensor, and not a matrix?
#
# The obvious alternative gives each diagnosis-medication pair a column, and factorises that matrix
# by NMF. A component is then a list of pairs, with no constraint that its diagnoses share their
# drugs.

# %%
all_indices = np.arange(len(tensor))
nmf = evaluation.compute_nmf_features(tensor, all_indices, n_phenotypes, seed).components
pca = evaluation.compute_pca_features(tensor, all_indices, n_phenotypes, seed).components

# %% tags=["hide-input"]
heaviest_entries = {}
for solver, fitted in models.items():
    table = select_reportable_entries(fitted, tensor, run.mask)
    if len(table):
        heaviest_entries[solver] = table[table["phenotype"] == table["phenotype"].iloc[0]]
if heaviest_entries:
    figure, panels = plt.subplots(len(heaviest_entries), figsize=(7, 4.6), squeeze=False)
    for axes, (solver, table) in zip(panels.flat, heaviest_entries.items(), strict=True):
        plot_phenotype(table, axes).set_title(solver)
    run.figure(figure, "Each solver's heaviest phenotype, diagnoses first (Fig. 11, left).")
else:
    run.show_note("No phenotype has enough patients to be shown.")

for solver, table in heaviest_entries.items():
    phenotype = table["phenotype"].iloc[0]
    nearest_component = nmf[measures.find_nearest_component(models[solver], phenotype, tensor, nmf)]
    entry_count = np.count_nonzero(nearest_component)
    run.table(
        select_reportable_pairs(nearest_component, tensor, run.mask).head(6),
        f"The NMF component nearest to that of {solver} has {entry_count:,} entries, "
        "led by these (Fig. 11, right). The paper's had 1,549.",
        folded=solver != "cp-apr",
    )

# %% [markdown]
# The paper's Table 2 counts the pairs in a phenotype for each method, and times the fits. It
# counts Limestone's pairs after the threshold and NMF's before any, so we add a like-for-like
# row: each NMF component cut in the same way, to the diagnoses and drugs that reach the threshold.

# %% tags=["hide-input"]
pair_counts = {"PCA": np.count_nonzero(pca, axis=1), "NMF": np.count_nonzero(nmf, axis=1)}
pair_counts["NMF, thresholded"] = measures.count_listed_pairs(nmf, tensor, threshold)
pair_counts |= {solver: fitted.summary_["pairings"] for solver, fitted in models.items()}
timings = run.read_stored_results("benchmarks/limestone_methods")
table_2 = pd.DataFrame(
    {
        "mean pairs": {method: np.mean(n_pairs) for method, n_pairs in pair_counts.items()},
        "median pairs": {method: np.median(n_pairs) for method, n_pairs in pair_counts.items()},
        "paper's mean": {"PCA": 10917.5, "NMF": 1533.62, "cp-apr": 34.79},
        "seconds": timings.set_index("method")["seconds"],
        "paper's seconds": {"PCA": 0.001 * 3600, "NMF": 1.648 * 3600, "cp-apr": 2.366 * 3600},
    }
)
run.table(
    table_2.loc[list(pair_counts)],
    "Table 2. Our seconds are stored from a benchmark at rank 50 on 15,907 simulated patients "
    f"({timings.attrs['hardware']}); the paper's are from other data and a machine of 2014.",
    decimals=1,
    unmasked=["paper's mean", "seconds", "paper's seconds"],
    anchor="table-2",
)

# %% [markdown]
# ## The controls, and subtypes
#
# The paper also factorised its controls. It showed their five heaviest phenotypes, and read three
# with hypertension as grades of one disease. Where the data has no controls, we look for
# such subtypes in the tensor above.

# %% tags=["hide-input"]
controls = run.inputs.control_tensor
subtype_tensor = tensor if controls is None else controls.with_coupled({})
subtype_model = fit_limestone(subtype_tensor, "cp-apr")
rows = build_phenotype_table(subtype_model, subtype_tensor, run.mask)
if len(rows):
    population = run.inputs.phenotype_group if controls is None else "controls"
    run.table(rows.head(5), f"CP-APR's heaviest phenotypes of {population} (Fig. 13).")
reportable_entries = select_reportable_entries(subtype_model, subtype_tensor, run.mask)
subtypes = rows.loc[measures.select_hypertension_phenotypes(reportable_entries)]
if len(subtypes):
    run.table(subtypes.head(6), f"{len(subtypes)} are led by hypertension (Fig. 14).")
else:
    run.show_note("No phenotype that can be shown is led by hypertension.")

# %% [markdown]
# Rows that share a diagnosis and differ in their drugs may be subtypes. They may also be one
# phenotype that the solver split in two. Real records cannot say which; a simulation can.
#
# ## Would shuffled orders give the same findings?
#
# A threshold makes any list short, and a common diagnosis leads several phenotypes of any fit. So
# we take every measure again on a *permuted* tensor, whose diagnoses and drugs are shuffled among
# its cells. It has no phenotypes, and a claim that holds there too is uninformative.


# %%
def measure_fits(tensor, subtype_tensor, subtype_start_count):
    """Return the claims' measures for each start of CP-APR, and for the search."""
    nmf = evaluation.compute_nmf_features(tensor, all_indices, n_phenotypes, seed).components
    starts = pd.DataFrame(
        measures.measure_definitions(fit_limestone(tensor, "cp-apr", repeat), tensor, nmf)
        for repeat in range(n_starts)
    )
    subtype_counts = pd.Series(
        measures.measure_subtypes(fit_limestone(subtype_tensor, "cp-apr", repeat))
        for repeat in range(subtype_start_count)
    )
    paper = {"density": measures.measure_density(tensor), "subtypes": subtype_counts, **starts}
    return paper, measures.measure_definitions(fit_limestone(tensor, "search"), tensor, nmf)


paper_values, default_values = measure_fits(tensor, subtype_tensor, n_starts)
null_tensors = [permute_tensor(counts, seed) for counts in (tensor, subtype_tensor)]
paper_null, default_null = measure_fits(*null_tensors, subtype_start_count=1)

# %% tags=["hide-input"]
verdicts = show_verdicts(
    run,
    Evidence(paper_values, paper_null),
    f"The paper's solver over {n_starts} starts, with 95% intervals, and one fit of the search. "
    "The null is the permuted tensor.",
    default_evidence=Evidence(default_values, default_null),
    anchor="verdicts",
)

# %% [markdown]
# For the paper's solver, the claim that no list has over 7 codes {glue:text}`longest_list_verdict`,
# and the claim of three hypertension phenotypes {glue:text}`subtypes_verdict`. The claim that a
# phenotype does without 95% of NMF's pairs {glue:text}`nmf_reduction_verdict`. With NMF thresholded
# alike, the claim that phenotypes are the shorter {glue:text}`thresholded_nmf_verdict`.
#
# A short list is useful only if it describes the orders. The share of orders that are on a list is
# {glue:text}`coverage_figure` for CP-APR and {glue:text}`default_coverage_figure` for the search,
# and the table gives the permuted tensor's beside them.
#
# ## Comparison with the planted phenotypes
#
# This section always uses the simulation, whose phenotypes are model-written and not clinically
# validated. A planted phenotype counts as found when the diagnosis cosine times the medication
# cosine with its matched fitted phenotype is over 0.9.

# %% tags=["hide-input"]
simulated_tensor, truth = run.simulation.tensor, run.simulation.truth["phenotypes"]
planted = compare.factors_of_table(truth, simulated_tensor.axes)
comparison, found_counts = pd.DataFrame({"planted": truth["phenotype"].unique()}), {}
for solver in SOLVERS:
    fitted = fit_limestone(simulated_tensor, solver)
    matches = compare.match(planted, fitted.code_factors_)
    comparison[solver] = matches["partner"].map(fitted.summary_["label"])
    comparison[f"{solver} likeness"] = matches["product"]
    found_counts[solver] = compare.n_found(planted, fitted)
run.glue(
    n_planted=len(comparison),
    n_found_cp_apr=found_counts["cp-apr"],
    n_found_search=found_counts["search"],
)
caption = "The first planted phenotypes and their partners."
run.table(comparison.head(12), caption, decimals=2, unmasked=True)

# %% [markdown]
# Of {glue:text}`n_planted` planted phenotypes, CP-APR found {glue:text}`n_found_cp_apr` and the
# search {glue:text}`n_found_search`. The simulation follows Limestone's own model, so this shows
# that a solver works, and not that real patients come in such kinds. The next chapters ask [why the
# solvers differ](03_convergence.ipynb) and [whether another seed would agree](04_stability.ipynb).

# %% tags=["hide-cell"]
run.check("the cells that are not zero", tensor.nnz, expected=16301, within=0)
run.check("the phenotypes that the search found", found_counts["search"], expected=47, within=2)
run.check("CP-APR's coverage", paper_values["coverage"].mean(), expected=0.92, within=0.02)

results = table_2.loc[list(pair_counts), ["mean pairs", "median pairs"]]
results["longest list"] = lengths.groupby("solver")["codes"].max()
results["planted phenotypes found"] = pd.Series(found_counts)
results["objective"] = pd.Series({solver: fitted.objective_ for solver, fitted in models.items()})
results.loc["data", "density"] = float(f"{measures.measure_density(tensor) / 100:.2g}")
results = results.rename_axis("method").reset_index()
results = results.melt("method", var_name="measure").dropna()
results.loc[results["measure"] == "planted phenotypes found", "source"] = "simulation"
# The density has two significant digits already, and would round to zero.
rounded = run.mask.round_scores(results["value"])
run.save(results.assign(masked_value=results["value"].where(results["method"] == "data", rounded)))

definitions = select_reportable_entries(saved_model, full_tensor, run.mask)
definitions = definitions.round({"probability": 3})
phenotype_summary = saved_table.drop(columns=list(saved_model.axes_))
run.export_table("phenotypes", definitions.join(phenotype_summary, on="phenotype"))
# With a labeled cohort, counts come from the observation window, so they cannot leak the label.
is_selected = run.inputs.phenotype_group == "selected patients"
has_labels = not is_selected and not run.inputs.get_unmet_requirement("labelled tensor")
cohort_tensor = run.inputs.cohort_tensor if has_labels else full_tensor
counts = pd.DataFrame(
    saved_model.transform(cohort_tensor),
    cohort_tensor.patient_ids,
    saved_model.get_feature_names_out(),
)
run.save_private_table("phenotype_counts", counts.round(3).rename_axis("patient_id").reset_index())
run.save_private_table("phenotypes", saved_model.phenotypes_)
run.save_private_model("limestone", saved_model)
