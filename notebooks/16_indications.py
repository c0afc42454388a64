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
#     needs: records
#     stored_results:
#     - benchmarks/indications_mass
#     - benchmarks/indications_hitf
#     - benchmarks/indications_calibration
#     - benchmarks/indications_found
#     - benchmarks/indications_eicu
# ---

# %% [markdown]
# # What was this drug for?
#
# Limestone counts each order with the diagnosis that it was written for. {cite:t}`ho2014` had
# that link, and most extracts do not: a visit has a list of diagnoses and a list of drugs. Can the
# links be recovered from the lists alone?

# %% tags=["parameters", "hide-cell"]
data = "synthetic"
study = None
profile = "quick"
seed = 0
n_patients = None
out = "_build"

# %% tags=["hide-cell"]
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import seaborn as sns

import phenokin as pk
from phenokin.runs.chapter import Chapter

run = Chapter("indications", globals())

# %% [markdown]
# ## Pairing everything fails
#
# Here are 2,000 toy visits. Hypertension leads to lisinopril, diabetes to metformin and, less
# often, to lisinopril, and asthma to albuterol. Biotin is ordered whatever the diagnoses. Most
# people with diabetes also have hypertension.

# %%
codes = {"I10": "hypertension", "E119": "diabetes", "J45909": "asthma"}
drugs = ["Lisinopril", "Metformin", "Albuterol", "Biotin"]
true_rates = np.array([[0.6, 0, 0, 0], [0.2, 0.8, 0, 0], [0, 0, 0.9, 0], [0, 0, 0, 0.3]])

rng = np.random.default_rng(0)
has_diabetes = rng.random(3000) < 0.4
has_hypertension = rng.random(3000) < np.where(has_diabetes, 0.8, 0.4)
d = np.column_stack([has_hypertension, has_diabetes, rng.random(3000) < 0.3, np.ones(3000)])
d = d[d[:, :3].any(axis=1)][:2000]  # visits x causes; the last cause is the background
links = rng.poisson(d[:, :, None] * true_rates)  # visits x causes x drugs, which nobody records
x = links.sum(axis=1)  # visits x drugs

# %% tags=["nbval-check-output"]
causes = [*codes.values(), "background"]
pd.DataFrame(d.T @ x, causes, drugs).astype(int).iloc[:3]

# %% [markdown]
# That table pairs each drug with each diagnosis of its visit. It gives hypertension most of the
# metformin, and every diagnosis gets biotin.
#
# ## Each order has one cause
#
# Let the number of orders of drug $k$ at visit $v$ be Poisson, with a rate $t_{jk}$ for each cause
# $j$ that is present. The background is a cause that every visit has.
#
# $$x_{vk} \sim \text{Poisson}\Big(\sum_j d_{vj} \, t_{jk}\Big).$$
#
# Given the rates, an order is due to each cause in proportion to its term. Given those shares, a
# rate is the cause's orders over its visits. Expectation maximization alternates the two steps:
#
# $$n_{jk} = \sum_v x_{vk} \frac{d_{vj} \, t_{jk}}{\sum_i d_{vi} \, t_{ik}}, \qquad
#   t_{jk} = \frac{n_{jk}}{\sum_v d_{vj}}.$$
#
# {cite:t}`brown1993` aligned the words of translated sentences in the same way.

# %% tags=["nbval-check-output"]
t = np.ones((4, 4))
for _ in range(500):
    n = t * (d.T @ (x / (d @ t)))
    t = n / d.sum(axis=0)[:, None]
pd.DataFrame(t, causes, drugs).round(1)

# %% [markdown]
# These are the planted rates. Visits with hypertension alone have no metformin, so diabetes takes
# all of it where the two occur together. Now the library, which gets only the two lists.

# %%
visits, j = np.nonzero(d[:, :3])
diagnoses = pd.DataFrame({"patient_id": visits, "code": np.array(list(codes))[j]})
cells = np.repeat(np.arange(x.size), x.ravel())
orders = pd.DataFrame({"patient_id": cells // 4, "drug": np.array(drugs)[cells % 4]})
toy = pk.count_tensor(pk.Records(diagnoses, orders), group_diagnoses=None)

# %% tags=["hide-input"]
inferred = toy.indications.indications_.pivot_table("order_count", "diagnosis", "drug")
library = inferred.reindex(index=list(codes), columns=drugs).fillna(0).to_numpy()
library = np.vstack([library, x.sum(axis=0) - library.sum(axis=0)])
comparison = pd.DataFrame(
    {"true": links.sum(axis=0).ravel(), "by hand": n.ravel(), "library": library.ravel()},
    pd.MultiIndex.from_product([causes, drugs], names=["cause", "drug"]),
)
run.table(
    comparison[comparison.max(axis=1) >= 1].reset_index(),
    "The toy's orders by cause. The library reports the background as unexplained orders.",
    decimals=0,
    unmasked=True,
)
toy_error = (comparison["library"] - comparison["by hand"]).abs().sum() / 2 / x.sum()
run.glue_unmasked(toy_error=toy_error)

# %% [markdown]
# The two differ on {glue:text}`toy_error:.1%` of the orders, because the library adds what real
# records need. It smooths a rare drug's rates toward those of its class, lets refills draw on
# earlier diagnoses, learns from any links that exist, and drops tiny shares.
# [The manual](../book/indications.md) describes each.
#
# ## Hiding the links
#
# Data that has links can test this: hide them, infer them, and measure the *mass*, the share of
# the tensor's counts that is on cells of the linked tensor. First the simulation.

# %%
records, cohort = run.simulation.records, run.simulation.case_control
tensors = {
    pairing: pk.count_tensor(records, cohort, pairing=pairing)
    for pairing in ("linked", "same-visit", "inferred")
}
true_cells = tensors["linked"].to_frame().drop(columns="count")
mass = {
    pairing: tensor.to_frame().merge(true_cells)["count"].sum() / tensor.matrix.sum()
    for pairing, tensor in tensors.items()
}

# %% tags=["hide-input"]
run.glue_unmasked(same_visit_mass=mass["same-visit"], inferred_mass=mass["inferred"])
stored_mass = run.read_stored_results("benchmarks/indications_mass")
by_method = stored_mass.pivot_table("mass", "method", "data", sort=False)
figure, axes = plt.subplots(figsize=(8, 3.6))
surveys = stored_mass[stored_mass["data"].isin(["MEPS 2018", "NHANES"])]
sns.barplot(surveys, x="mass", y="method", hue="data", ax=axes)
for bars in axes.containers:
    axes.bar_label(bars, fmt="%.2f", padding=2, fontsize=8)
axes.set(xlabel="Share of counts on true cells", ylabel="", xlim=(0, 1))
sns.move_legend(axes, "upper left", bbox_to_anchor=(1, 1), title=None)
CREDIT = "Data: CDC/NCHS, NHANES; AHRQ, MEPS, with reconstructed links."
run.figure(
    figure,
    "Each person's diagnoses and drugs are given as one visit. New patients are a half that the "
    f"model was not fitted on. {CREDIT}",
)
run.glue_unmasked(
    untuned_gap=by_method["NHANES"]["IndicationModel"] - by_method["NHANES"]["Untuned EM, pruned"],
    meps_gap=by_method["MEPS 2018"]["IndicationModel"]
    - by_method["MEPS 2018"]["Untuned EM, pruned"],
)

# %% [markdown]
# On the simulation the mass rises from {glue:text}`same_visit_mass:.2f` to
# {glue:text}`inferred_mass:.2f`. That is an easy case, since its orders arise much as the model
# assumes. The figure shows two real surveys, from stored results. The model's constants were chosen
# on MEPS, so NHANES is the independent test. A model fitted on shuffled drugs, the negative
# control, recovers little. The EM above, untuned, is the strongest simple rival, and does most of
# the work: against it with the same pruning, the library gains {glue:text}`meps_gap:+.2f` on MEPS
# and {glue:text}`untuned_gap:+.2f` on NHANES.
#
# The published method for this problem is HITF {cite:p}`yin2018`. It fits a CP model of the hidden
# tensor to its two observed marginals, so it must learn the phenotypes and the links at once.

# %% tags=["hide-input"]
run.table(
    run.read_stored_results("benchmarks/indications_hitf").drop(columns="iterations"),
    "Every method fitted on the same 2,000 people. The first choice is the share of a person's "
    "drugs whose likeliest diagnosis is a true one. HITF is this project's implementation of its "
    f"objective, run to convergence. {CREDIT}",
    decimals=2,
    unmasked=True,
)

# %% [markdown]
# ## Are the shares probabilities?
#
# Of the candidates that get a share of 0.7, about 70% should be the true reason.

# %% tags=["hide-input"]
calibration = run.read_stored_results("benchmarks/indications_calibration")
figure, axes = plt.subplots(figsize=(4.6, 4))
axes.axline((0, 0), slope=1, color="0.6", linestyle="--")
sns.lineplot(
    calibration, x="predicted", y="observed", hue="data", style="data", markers=True, ax=axes
)
axes.set(xlabel="Inferred share", ylabel="True share", xlim=(0, 1), ylim=(0, 1))
run.figure(figure, f"Calibration before pruning, in ten bins. {CREDIT}")
gaps = (calibration["predicted"] - calibration["observed"]).abs().groupby(calibration["data"]).max()
run.glue_unmasked(meps_calibration=gaps["MEPS 2018"], nhanes_calibration=gaps["NHANES"])

# %% [markdown]
# No bin is off by more than {glue:text}`meps_calibration:.2f` on MEPS, or
# {glue:text}`nhanes_calibration:.2f` on NHANES. The synthetic sets deviate more in single bins.
# The tensor then keeps only an order's likeliest candidates,
# which makes its shares sharper than these.
#
# ## Do the phenotypes come back?

# %% tags=["hide-input"]
found = run.read_stored_results("benchmarks/indications_found")
found["found"] = found["found"].astype(str) + " of " + found["of"].astype(str)
run.table(
    found.pivot_table("found", "method", "data", aggfunc="first", sort=False).reset_index(),
    "Phenotypes found, with a product of cosines above 0.9. On the surveys the reference is the "
    "linked tensor's fit from another seed, and on the simulation the planted phenotypes. "
    f"{CREDIT}",
    unmasked=True,
)

# %% [markdown]
# The linked row is the most that a method could find. Same-visit pairing fails on the surveys,
# though most of the simulation's phenotypes are distinct enough to show through it. The versions of
# EM are within a few phenotypes of each other, and the library's is not always the best of them.
#
# ## Intensive care, before and after
#
# eICU has no links, so nothing can be scored, but its phenotypes can be read.

# %% tags=["hide-input"]
eicu = run.read_stored_results("benchmarks/indications_eicu")
for method, rows in eicu.groupby("method", sort=False):
    run.table(
        rows[["diagnosis", "medication"]],
        f"{method}: the heaviest phenotypes. Opioids are listed in {rows['with opioids'].iloc[0]} "
        f"of all {rows['phenotypes'].iloc[0]}. Data: eICU Collaborative Research Database Demo, "
        "PhysioNet (ODbL).",
        unmasked=True,
    )

# %% [markdown]
# Same-visit pairing spreads each diagnosis over the drugs that most stays have. With
# inferred indications, a phenotype is closer to a condition and its treatment. Most orders are
# left unexplained, since eICU codes few diagnoses a stay. A drug listed by its HICL number has no
# name there. No clinician has reviewed either list.
#
# ## These records

# %% tags=["hide-input"]
has_tensor = run.inputs.get_unmet_requirement("tensor") is None
if has_tensor and (model := run.inputs.tensor.indications) is not None:
    source = "these records"
else:
    run.show_note("These records have no order to infer, so the table is the simulation's.")
    model, source = tensors["inferred"].indications, "the simulation"
indications = model.mask().indications_
texts = indications["diagnosis_name"] + indications["probability"].map(" ({:.2f})".format).astype(
    str
)
likeliest = texts.groupby(indications["drug_name"], sort=False).agg(lambda t: "; ".join(t[:3]))
if len(likeliest):
    run.table(
        likeliest.head(15).rename_axis("drug").reset_index(name="likeliest diagnoses"),
        f"The most ordered drugs of {source}. Pairs of under 11 patients are withheld, and the "
        "shares are those of the other pairs' rounded counts.",
    )
else:
    run.show_note("No pair of drug and diagnosis has enough patients to be shown.")

# %% [markdown]
# Read such a table before you trust the phenotypes. An inferred indication is an association. If
# the true reason was never coded, its orders go to the background or to a diagnosis that comes
# with it. Two diagnoses that always occur together cannot be told apart without some links.

# %% tags=["hide-cell"]
run.check("the toy's difference from the library", toy_error, expected=0, within=0.05)
run.check("the mass of inferred indications", mass["inferred"], expected=0.98, within=0.02)
run.check("the mass of same-visit pairing", mass["same-visit"], expected=0.37, within=0.02)
results = pd.DataFrame({"method": list(mass), "measure": "mass", "value": list(mass.values())})
run.save(results.assign(source="simulation"))
