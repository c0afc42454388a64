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
#       n_repeats: 10
#       noise_share: [0.0, 0.1, 0.2, 0.3, 0.4, 0.5]
# ---

# %% [markdown]
# # Do the phenotypes survive noise?
#
# Records are wrong in small ways: an order entered twice, another lost. {cite:t}`ho2014` perturbed
# up to half of the counts, refitted, and still found a similarity above 0.75 to the original
# phenotypes. But a refit also has a new random start. How much of the change is due to the noise?

# %% tags=["parameters", "hide-cell"]
data = "synthetic"
study = None
profile = "quick"
seed = 0
n_patients = None
out = "_build"
n_phenotypes = 50
noise_share = [0.0, 0.25, 0.5]
n_repeats = 4

# %% tags=["hide-cell"]
from itertools import product

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import seaborn as sns

import phenokin as pk
from phenokin.phenotyping import compare
from phenokin.phenotyping.perturbation import permute_tensor, perturb_tensor
from phenokin.report.intervals import make_error_bar
from phenokin.runs.chapter import Chapter
from phenokin.runs.verdicts import Evidence, show_verdicts

run = Chapter("perturbation", globals())

# %% [markdown]
# ## Two kinds of noise
#
# Choose a share of the cells that are not zero, and draw $e \sim \text{Poisson}(2)$ for each.
# *Additive* noise makes the count $x + e$. *Additive and subtractive* noise makes it $x + e$ or
# $x - e$ with equal probability. A count that would go below zero becomes zero, and a random empty
# cell gets noise instead. On cells that all hold 1, we can work out the mean change by hand.

# %% tags=["nbval-check-output"]
toy = np.zeros((200, 40, 40))
toy[:, :20, :20] = 1
e = np.random.default_rng(0).poisson(2, 1_000_000)
expected_changes = {False: e.mean(), True: (e + np.where(e > 1, -1 + 2, -e)).mean() / 2}
for subtractive, expected_change in expected_changes.items():
    noisy_tensor = perturb_tensor(pk.CountTensor(toy), share=1, subtractive=subtractive)
    library_change = noisy_tensor.counts.sum() / toy.sum() - 1
    print(f"{subtractive=}: {expected_change:+.1f} by hand, {library_change:+.1f} by the library")

# %% [markdown]
# The paper meant the second kind to keep the tensor's mean. On counts as small as these it does
# not: a cell can lose only what it has, and the cell that replaces it gains two on average.
#
# ## The paper's experiment
#
# Perturb the tensor of {glue:text}`group`, refit it from a new start, and compare with the fit to
# the clean tensor by the paper's greedy matching. A share of zero is the control: only the seed
# changes. We repeat the largest share for the search, and for a tensor whose diagnoses and drugs
# are permuted, which has no phenotypes to survive.

# %%
NOISE_KINDS = {"additive": False, "additive and subtractive": True}


def run_experiment(tensor, solver, shares, repeat_count):
    template = pk.Limestone(n_phenotypes, solver=solver, random_state=seed)
    clean_model, modes, rows = run.fit(template, tensor), ["patient", *tensor.axes], []
    for repeat, share, kind in product(range(repeat_count), shares, NOISE_KINDS):
        refit_seed = seed + 1 + repeat
        settings = {"subtractive": NOISE_KINDS[kind], "random_state": refit_seed}
        noisy_tensor = perturb_tensor(tensor, share, **settings) if share else tensor
        noisy_model = run.fit(template.set_params(random_state=refit_seed), noisy_tensor)
        pairs = compare.match_fits(clean_model, noisy_model, greedy=True)
        rows += [(solver, kind, share, repeat, mode, pairs[mode].mean()) for mode in modes]
    return pd.DataFrame(rows, columns=["method", "noise", "share", "repeat", "mode", "value"])


tensor = run.inputs.tensor.with_coupled({})
min_share, max_share = min(noise_share), max(noise_share)
results = run_experiment(tensor, "cp-apr", noise_share, n_repeats)
search_results = run_experiment(tensor, "search", sorted({min_share, max_share}), 1)
null_results = run_experiment(permute_tensor(tensor, seed), "cp-apr", [max_share], 1)

# %% tags=["hide-input"]
figure, panels = plt.subplots(1, 2, figsize=(7.5, 3.4), sharey=True)
style = {"hue": "mode", "marker": "o", "err_style": "bars", "errorbar": make_error_bar()}
for axes, (kind, panel_results) in zip(panels, results.groupby("noise"), strict=True):
    percentages = 100 * panel_results["share"]
    sns.lineplot(
        panel_results, x=percentages, y="value", legend=axes is panels[1], ax=axes, **style
    )
    axes.axhline(0.75, color="0.4", linestyle=":")
    axes.set(title=kind, xlabel="Cells disturbed (%)", ylabel="Mean cosine")
run.figure(
    figure,
    "CP-APR's similarity to the clean fit, with 95% intervals over repeats (Limestone's Fig. 8). "
    "The paper's diagnoses and medications stayed above the dotted line.",
)
all_results = pd.concat([results, search_results])
means = all_results.query("mode != 'patient'").pivot_table("value", ["method", "noise"], "share")
run.table(means, "Mean cosine over the modes of codes, by the share of cells disturbed.")


def select_worst_similarity(results):
    worst = results.query("mode != 'patient' and share == @max_share").groupby("repeat")["value"]
    return {"noise_similarity": worst.min()}


verdicts = show_verdicts(
    run,
    Evidence(select_worst_similarity(results), select_worst_similarity(null_results)),
    f"CP-APR with {max_share:.0%} of cells disturbed: the mean and 95% interval over "
    f"{n_repeats} repeats. The null is the permuted tensor.",
    anchor="verdicts",
)
run.glue(
    group=run.inputs.phenotype_group,
    min_share=f"{min_share:.0%}",
    max_share=f"{max_share:.0%}",
    cp_apr_at_min=means.loc["cp-apr", min_share].mean(),
    cp_apr_at_max=means.loc["cp-apr", max_share].mean(),
    search_at_min=means.loc["search", min_share].mean(),
    search_at_max=means.loc["search", max_share].mean(),
)

# %% [markdown]
# From {glue:text}`min_share` to {glue:text}`max_share` of cells disturbed, CP-APR's similarity goes
# from {glue:text}`cp_apr_at_min:.2f` to {glue:text}`cp_apr_at_max:.2f`, and the search's from
# {glue:text}`search_at_min:.2f` to {glue:text}`search_at_max:.2f`, averaged over both kinds of
# noise. The paper's claim covers each mode and kind, so we judge the worst. It
# {glue:text}`noise_similarity_verdict`, at {glue:text}`noise_similarity_figure`.
#
# Compare each solver with its own value at zero noise. There, any gap below 1 is its
# [variation between seeds](04_stability.ipynb). Only the further decrease is due to the noise, and
# it is easier to measure for a stable solver.
#
# This noise is independent from cell to cell. Real errors are not: a clinic changes its coding, or
# a drug leaves the formulary. The experiment says nothing about those.

# %% tags=["hide-cell"]
run.check(
    "the search under additive noise",
    means.loc[("search", "additive"), max_share],
    expected=0.93,
    within=0.04,
)
run.check(
    "the search under both kinds",
    means.loc["search", max_share].iloc[1],
    expected=0.93,
    within=0.05,
)
run.check("CP-APR", means.loc["cp-apr"].mean(axis=None), expected=0.81, within=0.06)
run.save(all_results.assign(measure=all_results["mode"] + " similarity").drop(columns="mode"))
