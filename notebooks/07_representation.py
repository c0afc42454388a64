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
#     paper:
#       order_signal: [0.0, 0.25, 0.5, 0.75, 1.0]
#       n_repeats: 10
# ---

# %% [markdown]
# # From visits to a vector
#
# Two patients each had a cough, an X-ray and a course of steroids. One had them in that order, and
# the other the other way round. Count their codes, as most measures of similarity do, and they are
# the same patient.
#
# {cite:t}`suo2018` read the visits in order, with a small convolutional network that turns a record
# of any length into one vector. **What does it see that counting cannot, and when does that help?**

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
learning_rate = 0.002
max_epochs = 30
patience = 5
order_signal = [0.0, 1.0]
n_repeats = 5

# %% tags=["hide-cell"]
from textwrap import shorten

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import seaborn as sns
from sklearn.base import clone
from sklearn.metrics import f1_score
from sklearn.metrics.pairwise import cosine_similarity

import phenokin as pk
from phenokin.report.intervals import compute_split_intervals, format_intervals, make_error_bar
from phenokin.report.masking import Mask
from phenokin.report.networks import compute_code_vectors
from phenokin.runs.chapter import Chapter
from phenokin.runs.network_fitting import fit_on_paper_split, get_network_parameters
from phenokin.similarity import baselines
from phenokin.similarity.baselines.code_pairs import CodePairRegression
from phenokin.similarity.splits import TEST_FRACTION

run = Chapter("representation", globals())
network = pk.TripletCNN(**get_network_parameters(globals()))

# %% [markdown]
# ## Three steps
#
# A visit is a vector $v_i$ of zeros and ones, with one entry for each code. The **embedding** turns
# it into a short vector (the paper's Eq. 1). A **filter** of width $w$ weighs $w$ consecutive
# visits, and slides along the record (Eq. 2). **Max-pooling** keeps its strongest response:
#
# $$x_i = \mathrm{ReLU}(W_v v_i + b_v), \qquad
# c_i = \mathrm{ReLU}(W_c \cdot x_{i:i+w-1} + b_c), \qquad \hat c = \max_i c_i.$$
#
# The $\hat c$ of all the filters make up the patient's vector $h$. In our version a window starts
# at every visit, and one that runs past the end reads only the visits that exist.


# %%
def embed_visits(v, W_v, b_v):
    return np.maximum(v @ W_v.T + b_v, 0)


def compute_feature_map(x, W_c, b_c):
    windows = [x[i : i + len(W_c)] for i in range(len(x))]
    return np.maximum([(W_c[: len(window)] * window).sum() + b_c for window in windows], 0)


# %% [markdown]
# Give each of the three codes an axis of its own, and set a filter by hand to look for a cough
# followed by an X-ray.

# %% tags=["nbval-check-output"]
cough, x_ray, steroids = np.eye(3)
forward, backward = np.array([cough, x_ray, steroids]), np.array([steroids, x_ray, cough])

for v in (forward, backward):
    c = compute_feature_map(embed_visits(v, np.eye(3), 0), W_c=np.array([cough, x_ray]), b_c=-1)
    print("counts", v.sum(axis=0), " responses", c, " pooled", c.max())

# %% [markdown]
# The counts agree and the vectors differ. Pooling discards the pattern's *position*, so a network
# sees order only within the width of a filter.
#
# The paper pads every record with empty visits up to 150, and says that they cannot affect pooling.
# But an empty visit embeds as $\mathrm{ReLU}(b_v)$, and a filter can respond to that. Here is one
# that responds to a visit without a cough, on a patient who coughed twice.

# %% tags=["nbval-check-output"]
for v in ([cough, cough], [cough, cough, np.zeros(3)]):
    c = compute_feature_map(embed_visits(np.array(v), np.eye(3), 0), W_c=np.array([-cough]), b_c=1)
    print(len(v) - 2, "padded visits: pooled", c.max())

# %% [markdown]
# Padding changed the patient's vector. So the library never pads: it concatenates a batch's visits
# and keeps each window inside its own patient. That also avoids computation on empty visits.
#
# ## One patient, through a trained network
#
# We train a network on the simulation, with the loss of the [next chapter](08_triplet_loss.ipynb),
# and pass a simulated test patient through our two functions.

# %%
simulated_network, split = fit_on_paper_split(run, network, run.simulation, seed)
test_visits = split.test.visits.last(simulated_network.max_visits).recode(
    simulated_network.vocabulary_
)
patient = test_visits[np.abs(test_visits.n_visits - 14).argmin()]
v = np.array([simulated_network.vocabulary_.index.isin(visit) for visit in patient.to_lists()[0]])


def split_filters(stacked_filters, widths):
    """Return each filter's weights, of shape (width, embedding_size), in the order of h."""
    stacks = np.split(stacked_filters, np.cumsum(widths)[:-1])
    return [W_c for stack in stacks for W_c in stack.swapaxes(0, 1)]


weights = simulated_network.weights_
x = embed_visits(v, weights["embedding"].T, weights["embedding_bias"])
filters = split_filters(weights["filters"], filter_widths)
c = np.array(
    [compute_feature_map(x, *pair) for pair in zip(filters, weights["filter_bias"], strict=True)]
)
h = c.max(axis=1)

# %% tags=["nbval-check-output"]
print(
    "The library's vector is the same:",
    np.allclose(h, simulated_network.transform(patient), atol=1e-4),
)

# %% tags=["hide-input"]
figure, (top, middle, bottom) = plt.subplots(
    3, figsize=(7, 7), sharex=True, height_ratios=[2.4, 1, 1]
)
code_indices = np.flatnonzero(v.any(axis=0))
code_indices = code_indices[np.argsort(v[:, code_indices].argmax(axis=0), kind="stable")]
top.imshow(v[:, code_indices].T, cmap="Blues", aspect="auto", vmax=1.2)
names = [
    shorten(name, 48, placeholder="…") for name in simulated_network.vocabulary_.iloc[code_indices]
]
top.set_yticks(range(len(code_indices)), names, size=7)
top.set(title="The codes of each visit, v")
middle.imshow(x.T[np.argsort(-x.max(axis=0))[:20]], cmap="Blues", aspect="auto")
middle.set(title="Embedded visits, x", ylabel="Largest entries", yticks=[])
strongest = c[np.argsort(-h)[:12]]
bottom.imshow(strongest, cmap="Blues", aspect="auto")
bottom.plot(strongest.argmax(axis=1), range(len(strongest)), "o", color="C1", markersize=4)
bottom.set(title="Responses, c", ylabel="Strongest filters", yticks=[], xlabel="Visit")
bottom.set_xticks(range(len(v)), range(1, len(v) + 1))
for axes in (top, middle, bottom):
    axes.grid(False)
run.figure(
    figure,
    "A simulated patient passing through the network (the left of the paper's Fig. 2). Darker is "
    "larger. A dot marks the start of the window that pooling keeps.",
)

# %% [markdown]
# Each filter keeps one window, and the rest of the record does not reach its entry of the vector.
#
# ## What the embedding learns
#
# Now we train on {glue:text}`source`. A code's vector is what it adds to the embedding of an empty
# visit, and we list the codes with the longest vectors. Beside each is the code, among the top
# fifty, with the highest cosine similarity to it.

# %%
trained_network, split = fit_on_paper_split(run, network, run.inputs, seed)
code_vectors = compute_code_vectors(trained_network, split.train.visits, run.mask)


# %% tags=["hide-cell"]
def find_nearest_codes(vectors):
    """Return each code's vector length, and the other code with the highest cosine."""
    cosines = cosine_similarity(vectors)
    np.fill_diagonal(cosines, -np.inf)
    table = vectors.index.to_frame(index=False)
    return table.assign(
        length=np.linalg.norm(vectors, axis=1),
        nearest=table["name"].to_numpy()[cosines.argmax(axis=1)],
        cosine=cosines.max(axis=1),
    )


toy_vectors = pd.DataFrame(
    [[3, 0, 0], [0, 2, 0], [1, 0.1, 0], [0, 0, 9]],
    pd.Index(["Cough", "Fever", "Wheeze", "Rare"], name="name"),
)
assert find_nearest_codes(toy_vectors[:3])["nearest"].tolist() == ["Wheeze", "Wheeze", "Cough"]

# %% tags=["hide-input"]
if len(code_vectors) > 1:
    nearest_codes = find_nearest_codes(code_vectors.head(50)).head(12)
    run.table(nearest_codes, "The codes with the longest vectors.", decimals=2)
else:
    run.show_note("Too few codes are held by enough patients to be named.")

signs = run.simulation.truth["signs"]
planted = simulated_network.vocabulary_.index.intersection(signs["code"].str.replace(".", ""))
ranked_codes = compute_code_vectors(
    simulated_network, run.simulation.visits, Mask(active=False)
).index.unique("code")
n_found = ranked_codes[:20].isin(planted).sum()
run.glue(
    source=run.inputs.description,
    n_found=n_found,
    n_planted=len(planted),
    n_codes=len(simulated_network.vocabulary_),
)

# %% [markdown]
# Nothing here tells the network what a code means. Two codes lie close when they play the same part
# in telling the classes apart, whether or not they are medically related.
#
# On the simulation we know what it should find. Of the {glue:text}`n_codes:,` codes in its
# vocabulary, {glue:text}`n_planted` are planted early signs. They are {glue:text}`n_found` of the
# top twenty codes. The others are associated with one class by chance in this training set.
#
# ## What the filters learn
#
# For each class we take the two filters that it activates most, compared with the other classes. At
# each visit of a filter's window we name the code that it responds to most strongly. Rare codes
# mostly fit noise, so we choose among those that at least one patient in twenty has.


# %% tags=["hide-cell"]
def select_discriminative_filters(vectors, labels, per_class):
    """Return, by class, the filters with the largest standardized lead over the other classes."""
    means = pd.DataFrame(vectors).groupby(labels.to_numpy()).mean()
    other_means = (means.sum() - means) / (len(means) - 1)
    differences = ((means - other_means) / vectors.std(axis=0)).fillna(0)
    return differences.apply(lambda row: row.nlargest(per_class).index, axis=1).explode()


def describe_filter(W_c, vectors):
    """Name the code with the largest response at each visit of a filter.

    A visit is "any visit" unless that response exceeds a third of the filter's largest.
    """
    responses = vectors @ W_c.T
    is_selective = responses.max() > max(0, responses.max(axis=None) / 3)
    top_names = vectors.index.get_level_values("name")[responses.to_numpy().argmax(axis=0)]
    return top_names.where(is_selective, "any visit").tolist()


# A small consistent difference outranks a large noisy one.
toy_responses = np.array([[0, 90, 1, 0], [0, 0, 1, 0], [0, 0, 0, 2], [0, 10, 0, 2]])
toy_selection = select_discriminative_filters(toy_responses, pd.Series(list("aabb")), per_class=1)
assert toy_selection.to_dict() == {"a": 2, "b": 3}
toy_filters = np.array([[[0, 0, 1]], [[1, 0, 0]], [[0.1, 0, 0]], [[0, 1, 0]]])
narrow_filter, wide_filter = split_filters(toy_filters, [1, 3])
assert describe_filter(wide_filter, toy_vectors) == ["Cough", "any visit", "Fever"]
assert describe_filter(narrow_filter, toy_vectors) == ["Rare"]
assert describe_filter(narrow_filter, toy_vectors.drop("Rare")) == ["any visit"]

# %% tags=["hide-input"]
patient_counts = split.train.visits.patients_per_code()[code_vectors.index.get_level_values("code")]
common_vectors = code_vectors[patient_counts.to_numpy() >= len(split.train.labels) / 20]
if len(common_vectors):
    filter_indices = select_discriminative_filters(
        trained_network.vectors_, split.train.labels, per_class=2
    )
    filters = split_filters(trained_network.weights_["filters"], trained_network.widths_)
    descriptions = filter_indices.map(
        lambda index: " → ".join(describe_filter(filters[index], common_vectors))
    )
    run.table(
        descriptions.rename_axis("class").reset_index(name="reading"), "Filters, read as codes."
    )
if run.inputs.simulated:
    steps = signs[signs["kind"] == "order"].groupby(["disease", "pattern"])["name"]
    patterns = steps.agg(" → ".join).droplevel("pattern").reset_index(name="planted order")
    run.table(patterns, "What the simulator planted: the same codes, in another order by disease.")

# %% [markdown]
# A filter can respond to several patterns at once, and this reading shows only the strongest code
# at each step. So expect fragments of patterns, mixed with codes that matter at any position. The
# reading describes the network. It is not evidence that one diagnosis leads to another.
#
# ## When does order help?
#
# The simulator plants two kinds of early sign. Some codes are more common before one disease than
# another, which counting can see. Others come in episodes of three visits, equally often for every
# disease but in an order of its own. `order_signal` is the share of episodes that keep their order;
# the rest are scattered. Varying it changes no patient's counts.
#
# At each level we compare the network with the paper's Euclidean distance on counts, and with two
# logistic regressions, which the paper leaves out. One reads counts of codes. The other also counts
# **code pairs**: a code at one visit and a code at the next, such as "cough, then X-ray". One fit
# of a network can be far from the next, so each repeat draws a new split and a new start.

# %%
rows = []
for level in order_signal:
    simulation = run.simulation if level == 1 else run.make_simulation(order_signal=level)
    for repeat in range(n_repeats):
        methods = {
            "CNN triplet": clone(network).set_params(random_state=seed + repeat),
            "Regression on code pairs": CodePairRegression(),
            "Regression on codes": baselines.LogisticRegression(),
            "Euclidean": baselines.Euclidean(),
        }
        for method, estimator in methods.items():
            model, split = fit_on_paper_split(run, estimator, simulation, seed + repeat)
            f1 = f1_score(split.test.labels, model.predict(split.test.visits), average="macro")
            rows.append((level, method, repeat, f1))
scores = pd.DataFrame(rows, columns=["order_signal", "method", "repeat", "value"])

# %% tags=["hide-input"]
figure, axes = plt.subplots()
style = {"hue": "method", "style": "method", "markers": True}
error_bar = make_error_bar(TEST_FRACTION)
sns.lineplot(scores, x="order_signal", y="value", errorbar=error_bar, ax=axes, **style)
axes.set(xlabel="Share of episodes that keep their order", ylabel="Macro F1 on test patients")
sns.move_legend(axes, "lower center", bbox_to_anchor=(0.5, 1), ncols=2, title=None, frameon=False)
run.figure(
    figure,
    f"Macro F1 on the simulation as its order signal rises: means and 95% intervals over "
    f"{n_repeats} splits. The paper has no such experiment.",
)

by_split = scores.pivot_table("value", "repeat", ["order_signal", "method"], sort=False)
min_signal, max_signal = min(order_signal), max(order_signal)
f1_at_min, f1_at_max = by_split[min_signal], by_split[max_signal]


def format_mean(values, format_spec):
    return format_intervals(compute_split_intervals(values, TEST_FRACTION), format_spec)


rises = format_mean(f1_at_max - f1_at_min, "+z.3f")
columns = {
    f"F1 at {min_signal:g}": format_mean(f1_at_min, ".3f"),
    f"F1 at {max_signal:g}": format_mean(f1_at_max, ".3f"),
    "rise": rises,
}
run.table(
    pd.DataFrame(columns),
    "The lowest and the highest signal, and their difference within each split.",
    unmasked=True,
    anchor="order-table",
)
leads_at_min = format_mean(f1_at_min.rsub(f1_at_min["CNN triplet"], axis=0), "+z.3f")
run.glue_unmasked(
    min_signal=min_signal,
    lead_over_euclidean=leads_at_min["Euclidean"],
    lead_over_regression=leads_at_min["Regression on codes"],
    network_rise=rises["CNN triplet"],
    pair_rise=rises["Regression on code pairs"],
)

# %% [markdown]
# The paper credits its network's lead over methods on counts to the order of visits. This
# experiment separates two causes.
#
# - **Learning which codes matter.** With the signal at {glue:text}`min_signal:g`, the network's F1
#   less that of Euclidean distance is {glue:text}`lead_over_euclidean`. Regression on codes learns
#   them too, with far fewer weights to fit. Against it the difference is
#   {glue:text}`lead_over_regression`.
# - **Seeing their order.** Only the rise from there is owed to order, and methods on counts cannot
#   have one. The network's is {glue:text}`network_rise`. Order does not require a network:
#   regression on code pairs rises by {glue:text}`pair_rise`.
#
# We planted that signal in consecutive visits, which both a filter and a pair can span, so this
# cannot show that real records hold one. The test for that is to shuffle each patient's visits and
# train again. The [prediction chapter](10_confusion_matrices.ipynb#prediction-verdicts) does so,
# and judges the network against these rivals.

# %% tags=["hide-cell"]
run.check("planted signs in the top twenty", n_found, expected=13, within=6)
run.check("F1 without order", f1_at_min["CNN triplet"].mean(), expected=0.6, within=0.1)
run.check("F1 with order", f1_at_max["CNN triplet"].mean(), expected=0.82, within=0.06)
run.check(
    "the pairs' F1", f1_at_max["Regression on code pairs"].mean(), expected=0.874, within=0.01
)
run.save(scores.assign(measure="F1", source="simulation"))
