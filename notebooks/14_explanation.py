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
#     needs: visits
# ---

# %% [markdown]
# # Why are these two patients alike?
#
# The network of {cite:t}`suo2018` names a patient's neighbours and gives no reason. The phenotypes
# of {cite:t}`ho2014` are interpretable, but independent of the network. Neither paper joins the
# two.
#
# An explanation needs validation. **Does ours name the planted signs, and does the similarity fall
# when we remove the codes that it names?**

# %% tags=["parameters", "hide-cell"]
data = "synthetic"
study = None
profile = "quick"
seed = 0
n_patients = None
out = "_build"
embedding_size = 64
filter_widths = [3, 4, 5]
n_filters = 64
batch_size = 128
max_epochs = 30
patience = 5
margin = 1.0
n_neighbors = 5
n_phenotypes = 50

# %% tags=["hide-cell"]
from textwrap import shorten

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import seaborn as sns
from scipy.special import logit

import phenokin as pk
from phenokin.runs.chapter import Chapter
from phenokin.runs.network_fitting import fit_on_paper_split, get_network_parameters
from phenokin.similarity.sequences import to_visit_sequences

run = Chapter("explanation", globals())
settings = get_network_parameters(globals() | {"learning_rate": None})
del settings["learning_rate"]  # each head uses its default, as in its chapter
heads = {"Triplet": pk.TripletCNN(margin=margin, **settings), "Softmax": pk.SoftmaxCNN(**settings)}

# %% [markdown]
# ## What two patients have in common
#
# Two nearly empty records are close, and share nothing. So we do not explain the distance itself.
# We ask how much nearer $i$ and $j$ are to each other than to the training patients at large.
# With $\bar h$ the mean training vector, the part of the negative squared distance that depends on
# both patients is
#
# $$a_{ij} = (h_i - \bar h)^\top M\, (h_j - \bar h), \qquad M = 2I.$$
#
# We call it the pair's **affinity**. The softmax head's log-odds give a term of the same form, with
# its matching matrix for $M$.
#
# Each entry of $h_i$ comes from one window of visits, and is linear in that window's codes. So a
# code's **contribution** is its term in each entry, times the neighbour's centred value of that
# entry, summed over entries. Take a toy network whose filters span one visit.

# %% tags=["nbval-check-output"]
toy = [[["cold", "wheeze"], ["rash"]], [["cold", "thirst"], ["rash"]]] * 10
toy_network = pk.TripletCNN(filter_widths=[1], n_filters=8, max_epochs=1, random_state=0)
weights = toy_network.fit(toy, ["copd", "diabetes"] * 10).weights_
W = dict(zip(toy_network.vocabulary_.index, weights["embedding"], strict=True))
centered_neighbor = toy_network.transform(toy)[2] - toy_network.vectors_.mean(axis=0)

expected_contributions = []
embedded = np.maximum(
    [sum(W[code] for code in visit) + weights["embedding_bias"] for visit in toy[0]], 0
)
responses = embedded @ weights["filters"][0].T + weights["filter_bias"]
for t, visit in enumerate(toy[0]):
    is_pooled = (responses.argmax(axis=0) == t) & (responses[t] > 0)
    for code in visit:
        code_term = is_pooled * (weights["filters"][0] @ (W[code] * (embedded[t] > 0)))
        expected_contributions.append(2 * code_term @ centered_neighbor)

events = pk.why_alike(toy_network, toy, "0", "2").events.query("whose == 'patient'")
print("The library agrees:", np.allclose(expected_contributions, events["contribution"], atol=1e-5))
print("The largest contribution:", events.loc[events["contribution"].idxmax(), "name"])

# %% [markdown]
# The two share all three codes, but everyone has the cold and the rash.
#
# ## One patient
#
# Take the simulation's first test patient in whom an episode of signs was planted, and their
# nearest training patients under the [triplet network](08_triplet_loss.ipynb). Limestone is fitted
# to the training patients' orders.

# %%
simulation = run.simulation
network, split = fit_on_paper_split(run, heads["Triplet"], simulation, seed)
tensor = simulation.disease_tensor
in_training = tensor.patient_ids.isin(split.train.labels.index)
model = run.fit(pk.Limestone(n_phenotypes, random_state=seed), tensor[in_training])

patient_position = split.test.labels.index.isin(simulation.truth["episodes"]["patient_id"]).argmax()
patient = split.test.labels.index[patient_position]
k = min(n_neighbors, len(split.train.labels))
_, [nearest_indices] = network.kneighbors(split.test.visits[patient_position], k)
neighbors = split.train.labels.index[nearest_indices]
explanation = pk.why_alike(
    network, simulation.visits, patient, neighbors, limestone=model, tensor=tensor
)

# %% tags=["hide-input"]
diseases = simulation.disease_cohort.labels
signs = simulation.truth["signs"].assign(code=lambda table: table["code"].str.replace(".", ""))
sign_kinds = signs.set_index(["disease", "code"])["kind"] + " sign"
top_codes = explanation.codes.query("whose == 'patient'").groupby("neighbour_id").head(3)
reasons = {
    "disease": diseases,
    "the patient's codes that drew them together": top_codes.groupby("neighbour_id")["name"],
    "shared phenotypes": explanation.phenotypes.groupby("neighbour_id")["label"],
}
reasons |= {title: reasons[title].agg("; ".join) for title in list(reasons)[1:]}
run.table(
    explanation.neighbours.assign(**reasons).fillna("none").reset_index(drop=True).head(5),
    f"The nearest neighbours of a simulated patient who goes on to {diseases[patient]}.",
    decimals=2,
    unmasked=True,
)

figure, panels = plt.subplots(2, 1, figsize=(7, 5))
for axes, role, name in zip(panels, ["patient", "neighbour"], [patient, neighbors[0]], strict=True):
    events = explanation.events[
        (explanation.events["neighbour_id"] == neighbors[0]) & (explanation.events["whose"] == role)
    ]
    strongest = events.loc[events["contribution"].nlargest(7).index].sort_values("visit")
    planted = strongest["code"].map(sign_kinds[diseases[name]]).fillna("not a sign").rename(None)
    bar_labels = [f"Visit {row.visit}: {shorten(row.name, 44)}" for row in strongest.itertuples()]
    hue_order = ["order sign", "count sign", "not a sign"]
    bars = {"x": strongest["contribution"], "y": bar_labels, "hue": planted, "hue_order": hue_order}
    sns.barplot(**bars, errorbar=None, legend=role == "patient", ax=axes)
    axes.set(title=f"The {role}", xlabel="Contribution to their affinity")
sns.move_legend(
    panels[0], "center left", bbox_to_anchor=(1, 0.5), title="Planted as", frameon=False
)
run.figure(
    figure,
    "The seven largest contributions in the records of the patient and the nearest neighbour, "
    "oldest first. Colours come from the planted truth, which the explanation never sees.",
)

# %% [markdown]
# The table's last two columns answer different questions. Shared phenotypes are what both are
# treated for, and the network never saw an order. The codes are what the network used. In the
# simulation those should be the [early signs](01_data.ipynb), which bring no orders: *count* signs
# are more common before one disease, and *order* signs come in three consecutive visits.
#
# ## Does it find the planted signs?
#
# One patient proves nothing. For up to 120 test patients we take the three codes with the largest
# contribution towards their neighbours. We compare them with two baselines and a control:
#
# - the codes that **most neighbours have too**;
# - the patient's **most frequent** codes;
# - **as many other codes**, each recorded at about as many visits as a named one, with more added
#   until they hold as many events. An event is one code at one visit.
#
# Where the rest of a record is too short for that control we name fewer codes, or leave the patient
# out.


# %%
def select_code_lists(codes, neighbors):
    """Return four lists of a patient's codes, or {} for a short record. Row order breaks ties."""
    events = codes["n_visits"]
    named_codes = codes["contribution"].nlargest(min(3, len(codes) // 2)).index
    named_codes = named_codes[2 * events[named_codes].cumsum() <= events.sum()]
    if not (list_size := len(named_codes)):
        return {}
    remaining_events, control_codes = events.drop(named_codes), []
    for n_visits in events[named_codes]:
        control_codes.append((remaining_events.drop(control_codes) - n_visits).abs().idxmin())
    while (
        missing_event_count := events[named_codes].sum() - remaining_events[control_codes].sum()
    ) > 0:
        control_codes.append(
            (remaining_events.drop(control_codes) - missing_event_count).abs().idxmin()
        )
    neighbor_counts = neighbors.patients_per_code()[codes.index]
    return {
        "Named by the explanation": named_codes,
        "Most neighbours have too": neighbor_counts.nlargest(list_size).index,
        "Most frequent": events.nlargest(list_size).index,
        "As many other codes": pd.Index(control_codes),
    }


def explain_test_patients(head, inputs):
    """Return the network, and (visits, neighbors, explanation, codes, lists) for each patient."""
    network, split = fit_on_paper_split(run, heads[head], inputs, seed)
    rng, patient_explanations = np.random.default_rng(seed), []
    sample = split.test.visits[rng.permutation(len(split.test.visits))[:120]]
    neighbor_indices = network.kneighbors(sample, min(n_neighbors, len(split.train.visits)))[1]
    for row, indices in enumerate(neighbor_indices):
        query_visits, neighbor_visits = sample[row], split.train.visits[indices]
        explanation = pk.why_alike(
            network, inputs.visits, query_visits.patient_ids[0], neighbor_visits.patient_ids
        )
        codes = explanation.codes[explanation.codes["whose"] == "patient"].groupby("code")
        codes = codes[["contribution", "n_visits"]].mean().sample(frac=1, random_state=rng)
        if code_lists := select_code_lists(codes, neighbor_visits):
            patient_explanations.append(
                (query_visits, neighbor_visits, explanation, codes, code_lists)
            )
    return network, patient_explanations


explanations_by_head = {head: explain_test_patients(head, simulation) for head in heads}

# %% [markdown]
# A code is a hit if it was planted as a sign of that patient's disease. Chance is the share of such
# codes in the patient's own record. We ask the same of the one visit that contributes most.

# %%
rows = []
for head, (_, patient_explanations) in explanations_by_head.items():
    for query_visits, _, explanation, codes, code_lists in patient_explanations:
        planted = set(sign_kinds[diseases[query_visits.patient_ids[0]]].index)
        hits = {
            name: selected_codes.isin(planted).mean() for name, selected_codes in code_lists.items()
        }
        hits["Chance, for a code"] = codes.index.isin(planted).mean()
        own_visits = explanation.visits[explanation.visits["whose"] == "patient"]
        visit_contributions = own_visits.groupby("visit")["contribution"].sum()
        has_sign = np.array([bool(planted & set(visit)) for visit in query_visits.to_lists()[0]])
        hits["The strongest visit"] = float(has_sign[visit_contributions.idxmax()])
        hits["Chance, for a visit"] = has_sign[visit_contributions.index].mean()
        rows += [(head, name, share) for name, share in hits.items()]
hits = pd.DataFrame(rows, columns=["head", "method", "value"])


# %% tags=["hide-input"]
def format_mean_interval(values):
    return f"{values.mean():z.2f} ± {1.96 * values.sem():.2f}"


def pivot_by_head(table, column="value", aggregation=format_mean_interval):
    cells = table.groupby(["method", "head"])[column].agg(aggregation).unstack()
    return cells.loc[table["method"].unique(), list(heads)].rename_axis(index=None, columns=None)


run.table(
    pivot_by_head(hits), "The share that are planted signs, in the simulation, with 95% intervals."
)
hit_rate = pivot_by_head(hits, aggregation="mean")
run.glue_unmasked(
    named_hit_rate=hit_rate.loc["Named by the explanation", "Triplet"],
    shared_hit_rate=hit_rate.loc["Most neighbours have too", "Triplet"],
    frequent_hit_rate=hit_rate.loc["Most frequent", "Triplet"],
    chance_hit_rate=hit_rate.loc["Chance, for a code", "Triplet"],
    source=run.inputs.description,
)

# %% [markdown]
# Under the triplet network, {glue:text}`named_hit_rate:.0%` of the named codes are planted signs,
# where chance gives {glue:text}`chance_hit_rate:.0%` and the most frequent codes
# {glue:text}`frequent_hit_rate:.0%`. It cannot reach 100%: a short record may hold fewer than three
# signs, and the diseases also differ in their comorbidities, which the network is right to use. It
# also learns chance associations of rare codes among its training patients, and a faithful
# explanation names those too.
#
# The codes that most neighbours have too score {glue:text}`shared_hit_rate:.0%`. That list depends
# on the network, which chose the neighbours for their signs. So finding signs is not enough: a sign
# can be in both records and play no part in their similarity.
#
# ## Remove what it names
#
# This test needs no planted truth, so it can use any data: here, {glue:text}`source`.
# We delete each list of codes from the patient's record, run the network again, and measure how far
# the patient has moved from the same neighbours. The softmax distance is one minus a probability
# and soon saturates, so we take its log-odds.

# %%
rows = []
for head in heads:
    is_simulation = run.inputs.fingerprint == simulation.fingerprint
    network, patient_explanations = (
        explanations_by_head[head] if is_simulation else explain_test_patients(head, run.inputs)
    )
    for patient_index, (query_visits, neighbor_visits, _, codes, code_lists) in enumerate(
        patient_explanations
    ):
        [record] = query_visits.to_lists()
        removed_code_sets = [set(), *map(set, code_lists.values())]
        edited_visits = to_visit_sequences(
            [
                [set(visit) - removed_codes for visit in record]
                for removed_codes in removed_code_sets
            ]
        )
        i, j = np.indices((len(edited_visits), len(neighbor_visits))).reshape(2, -1)
        distances = network.pair_distances(edited_visits[i], neighbor_visits[j])
        distances = distances.reshape(len(edited_visits), -1)
        if head == "Softmax":
            distances = logit(distances.clip(1e-300, 1 - 1e-15))
        distance_changes = distances[1:].mean(axis=1) - distances[0].mean()
        for (name, selected_codes), value in zip(code_lists.items(), distance_changes, strict=True):
            rows.append(
                (head, patient_index, name, value, codes.loc[selected_codes, "n_visits"].sum())
            )
removals = pd.DataFrame(rows, columns=["head", "patient", "method", "value", "events"])

# %% tags=["hide-input"]
results = hit_rate.stack().rename_axis(["method", "head"]).reset_index(name="value")
results = results.assign(measure="share planted", source="simulation")
tested_counts = removals.groupby("head")["patient"].nunique().reindex(list(heads), fill_value=0)
if tested_counts.all() and run.mask.enough(tested_counts).all():
    tested_text = " and ".join(
        f"{run.mask.count(n_tested)} ({head.lower()})" for head, n_tested in tested_counts.items()
    )
    figure, panels = plt.subplots(1, 2, figsize=(7, 2.4), sharey=True)
    for axes, head, unit in zip(panels, heads, ["Distance", "Log-odds"], strict=True):
        head_removals = removals[removals["head"] == head]
        sns.barplot(head_removals, x="value", y="method", errorbar=("se", 1.96), ax=axes)
        axes.set(title=head, xlabel=f"{unit} moved", ylabel="Codes removed")
    run.figure(figure, "How far a patient moves from their neighbours: means and 95% intervals.")

    named_changes = removals.groupby(["head", "patient"])["value"].transform("first")
    removals["lead"] = named_changes - removals["value"]
    columns = {
        "events removed": pivot_by_head(removals, "events", "mean"),
        "moved": pivot_by_head(removals),
        "the named codes' lead": pivot_by_head(
            removals[removals["method"] != removals["method"][0]], "lead"
        ),
    }
    run.table(
        pd.concat(columns, axis=1),
        f"The same, with each patient as their own control. Patients tested: {tested_text}.",
        decimals=1,
    )
    means = removals.groupby(["method", "head"], as_index=False)["value"].mean()
    results = pd.concat([results, means.assign(measure="distance moved")])
else:
    run.show_note("Too few test patients have records long enough for this test to be shown.")

# %% [markdown]
# The explanation passes where its lead over as many other codes is above zero by more than the
# interval. That is not true by construction. A contribution is a local gradient term. When a code
# is removed, max-pooling selects the next best window, and a visit left empty is dropped.
#
# ## What this cannot show
#
# - It explains the network, not the patient. A code that raises two records' similarity need not
#   cause anything, and a network that has learnt a billing habit will name the habit.
# - Only a filter's strongest window counts. A second, weaker episode of the same signs gets no
#   contribution, though it would be selected if the first were removed.
# - The simulation's signs are few and strongly predictive, which suits these filters. On real
#   records only the removal test can be run.
#
# Phenotypes can also measure similarity on their own, with no labels. That space has a row in the
# [prediction](10_confusion_matrices.ipynb) and [clustering](11_clustering.ipynb) tables, and the
# [manual](../book/explain.md) covers both calls.

# %% tags=["hide-cell"]
run.check("the signs found", hit_rate.iloc[0].mean(), expected=0.65, within=0.12)
run.check("chance", hit_rate.loc["Chance, for a code", "Triplet"], expected=0.24, within=0.02)
triplet_results = results.query("measure == 'distance moved' and head == 'Triplet'")
mean_changes = triplet_results.set_index("method")["value"]
for name, expected in ("Named by the explanation", 0.3), ("As many other codes", 0.03):
    run.check(name, mean_changes.get(name, np.nan), expected=expected, within=0.1)
run.save(results)
