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
#       n_repeats: 5
# ---

# %% [markdown]
# # Procedures, labs, and diagnoses alone
#
# A clinician knows kidney disease by its creatinine, and Limestone sees only diagnoses and drugs.
# {cite:t}`ho2014` leave other sources to later work. Can a phenotype read "kidney disease, loop
# diuretics, high creatinine"? And what is left for records that have no drugs at all?

# %% tags=["parameters", "hide-cell"]
data = "synthetic"
study = None
profile = "quick"
seed = 0
n_patients = None
out = "_build"
n_phenotypes = 50
n_repeats = 1

# %% tags=["hide-cell"]
import warnings

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.decomposition import NMF
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import average_precision_score

import phenokin as pk
from phenokin.phenotyping import compare
from phenokin.report.masking import Mask
from phenokin.report.phenotypes import build_phenotype_table, plot_phenotype
from phenokin.runs.chapter import Chapter

run = Chapter("sources", globals())

# %% [markdown]
# ## What the orders cannot see
#
# Here are two kinds of patient with edema, and both get a loop diuretic. One kind has failing
# kidneys, and the other a failing liver. In the orders they are the same phenotype.

# %%
rng = np.random.default_rng(0)
loadings = np.eye(2)[rng.integers(2, size=400)] * rng.gamma(4, 2, (400, 1))
x = rng.poisson(loadings.sum(axis=1))[:, None, None]  # edema with a loop diuretic
lab_rates = np.array([[0.7, 0], [0.3, 0], [0, 0.4]])  # creatinine, potassium, bilirubin: all high
y = rng.poisson(loadings @ lab_rates.T)

# %% [markdown]
# The obvious step is a fourth mode, for labs. But a lab result belongs to no order, so each order
# would pair with each result, and a patient with no abnormal result would lose every count.
#
# Instead, keep the labs in a matrix $Y$ of their own, and let it share the patient factor:
#
# $$x_{ijk} \sim \text{Poisson}\Big(\sum_r a_{ir}\, s_r\, b_{jr}\, c_{kr}\Big), \qquad
#   y_{ip} \sim \text{Poisson}\Big(\sum_r a_{ir}\, (1 - s_r)\, l_{pr}\Big).$$
#
# A share $s_r$ of phenotype $r$'s counts are orders, and $l_r$ sums to one over the labs. An EM
# step splits every count among the phenotypes in proportion to their rates. It adds a patient's
# parts from both sources to get $a_{ir}$, and normalises the rest. The toy has one pairing, so $b$
# and $c$ are 1.

# %% tags=["nbval-check-output"]
a, s, lab_factor = np.ones((400, 2)), np.full(2, 0.5), rng.dirichlet(np.ones(3), 2).T
for _ in range(500):
    order_rates, result_rates = a * s, a[:, None] * (1 - s) * lab_factor
    order_parts = order_rates * (x[:, 0] / order_rates.sum(axis=1, keepdims=True).clip(1e-12))
    result_parts = result_rates * (y / result_rates.sum(axis=2).clip(1e-12))[..., None]
    a = order_parts + result_parts.sum(axis=1)
    s = order_parts.sum(axis=0) / a.sum(axis=0)
    lab_factor = result_parts.sum(axis=0) / result_parts.sum(axis=(0, 1))

toy_model = pk.Limestone(2, random_state=0).fit(pk.CountTensor(x, coupled={"lab": y}))
for name, factor in {"By hand": lab_factor, "Library": toy_model.code_factors_["lab"]}.items():
    print(f"{name}:", sorted(factor.T.round(1).tolist()))

# %% [markdown]
# Both separate the kidney from the liver, which no fit to the orders could.
#
# ## Counting labs
#
# One stay can have a hundred creatinine results, and one blood sample dozens of values. The
# likelihood gives every count the same influence, so raw results would decide the phenotypes alone.
# Three rules prevent that. Only abnormal results count, by name and direction. A result or a
# procedure counts once a visit. And a matrix that still has more counts than the tensor is scaled
# down to the tensor's total.
#
# This section uses the simulation, whose procedures and labs are model-written and not clinically
# validated.

# %%
SOURCES = ["procedures", "labs"]
simulation = run.make_simulation(n_patients=3_000, procedures_and_labs=True)
simulated_tensor = pk.count_tensor(simulation.records, coupled=SOURCES)
simulated_model = run.fit(pk.Limestone(n_phenotypes, random_state=seed), simulated_tensor)

# %% tags=["hide-input"]
truth = pd.concat([simulation.truth["phenotypes"], simulation.truth["coupled"]])
planted = compare.factors_of_table(truth, simulated_tensor.all_axes)
planted_names = pd.Index(truth["phenotype"].unique())
order_factors = {mode: planted[mode] for mode in simulated_tensor.axes}
matches = compare.match(order_factors, simulated_model.code_factors_)
kidney_number = matches["partner"].get(planted_names.get_loc("Chronic kidney disease"), 0)

figure, axes = plt.subplots(figsize=(7.5, 4))
plot_phenotype(simulated_model.phenotypes_.query("phenotype == @kidney_number"), axes)
run.figure(
    figure,
    "The phenotype nearest to the planted kidney disease. Probabilities sum to one within a mode.",
)
simulated_table = build_phenotype_table(simulated_model, simulated_tensor, Mask(active=False))
caption = "The heaviest phenotypes of the simulation."
run.table(simulated_table[list(simulated_tensor.all_axes)].head(6), caption, unmasked=True)

# %% [markdown]
# An empty cell is a source that the phenotype hardly uses. A procedure or a result is listed only
# if the phenotype's patients have it 0.05 times or more on average.
#
# ## Is coupling worth it?
#
# There are simpler ways to attach labs to phenotypes. **Two stages** fits the orders alone, then
# regresses each procedure and result on the loadings, by Poisson regression with non-negative
# coefficients. **NMF** factorises the four matrices of patients by codes, side by side. As a
# negative control, **shuffled** gives each patient someone else's procedures and labs.


# %%
def fit_coupled(tensor, repeat):
    model = run.fit(pk.Limestone(n_phenotypes, random_state=seed + repeat), tensor)
    return model.code_factors_, model.transform(tensor)


def fit_two_stages(tensor, repeat):
    factors, loadings = fit_coupled(tensor.with_coupled({}), repeat)
    # The last two columns explain what every patient has, and what comes with more orders.
    design = np.column_stack([loadings, np.ones(len(tensor)), loadings.sum(axis=1)])
    for mode in tensor.coupled:
        counts = tensor.marginal(mode).toarray()
        rates = np.ones((counts.shape[1], design.shape[1]))
        for _ in range(100):
            ratios = counts / (design @ rates.T).clip(1e-12)
            rates *= ratios.T @ design / design.sum(axis=0).clip(1e-12)
        factors = factors | {mode: rates[:, :-2]}
    return factors, loadings


def fit_nmf(tensor, repeat):
    matrices = [tensor.marginal(mode) for mode in tensor.all_axes]
    model = NMF(n_phenotypes, init="nndsvda", tol=1e-3, random_state=seed + repeat)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        loadings = model.fit_transform(sparse.hstack(matrices, format="csr", dtype=float))
    bounds = np.cumsum([matrix.shape[1] for matrix in matrices])[:-1]
    return dict(zip(tensor.all_axes, np.split(model.components_.T, bounds), strict=True)), loadings


def fit_shuffled(tensor, repeat):
    rows = np.random.default_rng([seed, repeat]).permutation(len(tensor))
    shuffled = {mode: tensor.marginal(mode)[rows] for mode in tensor.coupled}
    return fit_coupled(tensor.with_coupled(shuffled), repeat)


# %% [markdown]
# Each fit is matched to the planted phenotypes by its diagnoses and drugs only. We then compare its
# procedures and labs with the planted ones, and ask how well its loadings rank the patients who
# have each phenotype. The experiment is repeated with nine orders in ten removed, as in an extract
# that misses most prescriptions.

# %% tags=["hide-input"]
members = simulation.truth["memberships"].astype({"patient_id": str, "phenotype": str})
is_member = pd.crosstab(members["patient_id"], members["phenotype"])
is_member = is_member.reindex(simulated_tensor.patient_ids, columns=planted_names, fill_value=0)


def score_fit(factors, loadings):
    pairs = compare.match(order_factors, factors)
    scores = {"phenotypes found": (pairs["product"] > compare.MATCH_THRESHOLD).sum()}
    for mode in simulated_tensor.coupled:
        cosines = compare.cosines(planted[mode], factors[mode])[pairs.index, pairs["partner"]]
        scores[f"{mode} cosine"] = cosines[planted[mode].any(axis=0)[pairs.index]].mean()
    scores["membership precision"] = np.mean(
        [
            average_precision_score(is_member.iloc[:, number], loadings[:, partner])
            for number, partner in pairs["partner"].items()
        ]
    )
    return scores


def remove_orders(tensor, kept_share, repeat):
    cells = tensor.counts
    cells.data = np.random.default_rng([seed, repeat]).binomial(cells.data, kept_share)
    return pk.CountTensor(cells, tensor.patient_ids, tensor.axes, coupled=tensor.coupled)


METHODS = {"coupled": fit_coupled, "two stages": fit_two_stages, "NMF": fit_nmf}
rows = []
for repeat in range(n_repeats):
    conditions = [
        ("all", simulated_tensor, METHODS | {"shuffled": fit_shuffled}),
        ("a tenth", remove_orders(simulated_tensor, 0.1, repeat), METHODS),
    ]
    for orders, tensor, methods in conditions:
        for method, fit in methods.items():
            labels = {"orders": orders, "method": method, "repeat": repeat}
            rows.append(labels | score_fit(*fit(tensor, repeat)))
scores = pd.DataFrame(rows)
means = scores.drop(columns="repeat").groupby(["orders", "method"], sort=False).mean()
run.table(
    means,
    f"Recovery of {len(planted_names)} planted phenotypes. A cosine is the mean over those that "
    "have the source. Precision is the mean average precision of the loadings.",
    decimals=2,
    unmasked=True,
)
for orders, table in means.drop("shuffled", level="method").groupby("orders", sort=False):
    table = table.droplevel("orders").round(2)
    leaders = [
        f"{measure}: {' = '.join(values.index[values == values.max()])}"
        for measure, values in table.items()
    ]
    run.show_note(f"The best method with {orders} of the orders, by {'; by '.join(leaders)}.")
run.glue_unmasked(
    lab_cosine=means.loc[("all", "coupled"), "lab cosine"],
    shuffled_cosine=means.loc[("all", "shuffled"), "lab cosine"],
)

# %% [markdown]
# The coupled fit's labs have a cosine of {glue:text}`lab_cosine:.2f` with the planted ones, and
# {glue:text}`shuffled_cosine:.2f` once the patients are shuffled. Every planted phenotype has
# orders of its own, so this simulation does not need coupling to find them, and two stages is a
# strong rival: it can describe a phenotype, though never split one. Coupling lets a lab result
# count as evidence about the patient, which matters more as orders become scarce.
#
# ## Diagnoses alone
#
# Claims without a drug file, and many surveys, have no orders. `count_tensor` then gives a matrix
# of patients by diagnoses, each counted once a visit, and the same model fits it. Here are the
# simulation's diagnoses without its drugs.

# %% tags=["hide-input"]
diagnosis_records = pk.Records(
    simulation.records.diagnoses, groups=simulation.records.tables.groups
)
diagnosis_tensor = pk.count_tensor(diagnosis_records)
diagnosis_model = run.fit(pk.Limestone(n_phenotypes, random_state=seed), diagnosis_tensor)
planted_diagnoses = compare.factors_of_table(truth, diagnosis_tensor.axes)
found_count = compare.n_found(planted_diagnoses, diagnosis_model)
run.glue_unmasked(found_count=found_count, planted_count=len(planted_names))
diagnosis_table = build_phenotype_table(diagnosis_model, diagnosis_tensor, Mask(active=False))
run.table(
    diagnosis_table[["diagnosis", "patients"]].head(6),
    "The heaviest phenotypes of the simulation's diagnoses.",
    unmasked=True,
)

# %% [markdown]
# The diagnoses of {glue:text}`found_count` of {glue:text}`planted_count` planted phenotypes are
# found. Phenotypes that share a diagnosis and differ in their drugs cannot be told apart. Rows
# that most patients have are no disease: they collect the simulation's unrelated codes. On real
# visits, a chronic disease that is coded again and again often forms a phenotype alone.
#
# ## These records

# %% tags=["hide-input"]
records = run.inputs.records
available = [] if run.inputs.simulated else list(records.deferred_tables.load_readable_tables())
if available:
    settings = run.inputs.study["count_tensor"] | {"coupled": available}
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        tensor = pk.count_tensor(records, **settings)
    if "lab" in tensor.coupled and not tensor.coupled["lab"].nnz:
        run.show_note("No lab result is abnormal by a flag or a reference range.")
    # A phenotype of under 11 patients is withheld, so few patients support few phenotypes.
    rank = int(np.clip(len(tensor) // 20, 1, n_phenotypes))
    model = run.fit(pk.Limestone(rank, random_state=seed), tensor)
    table = build_phenotype_table(model, tensor, run.mask)
    caption = f"{len(table)} of {rank} phenotypes of all patients, with {' and '.join(available)}."
    if len(table):
        run.table(table, caption, anchor="coupled-phenotypes", download=True)
    else:
        run.show_note("No phenotype with procedures or labs has enough patients to be shown.")
    run.save_private_model("limestone_coupled", model)
elif run.inputs.simulated:
    run.show_note("On your own records, this section lists phenotypes with procedures and labs.")
else:
    run.show_note("These records have no table of procedures or labs.")

# %% [markdown]
# A lab that nobody ordered counts as not abnormal, so a phenotype's labs also reflect who gets
# tested. [More sources](../book/sources.md) describes the options and the limits.

# %% tags=["hide-cell"]
coupled_scores = means.loc[("all", "coupled")]
run.check("the labs' cosine", coupled_scores["lab cosine"], expected=0.92, within=0.05)
run.check("the procedures' cosine", coupled_scores["procedure cosine"], expected=0.94, within=0.05)
run.check(
    "the shuffled labs' cosine",
    means.loc[("all", "shuffled"), "lab cosine"],
    expected=0.01,
    within=0.1,
)
run.check("the phenotypes found in diagnoses alone", found_count, expected=36, within=4)

results = scores.melt(["orders", "method", "repeat"], var_name="measure")
diagnosis_result = {
    "method": ["diagnoses alone"],
    "measure": "phenotypes found",
    "value": found_count,
}
results = pd.concat([results, pd.DataFrame(diagnosis_result)])
run.save(results.astype({"repeat": "Int64"}).assign(source="simulation"))
