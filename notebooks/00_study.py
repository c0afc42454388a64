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
#     needs: study
#     paper:
#       n_repeats: 20
# ---

# %% [markdown]
# # Study report

# %% tags=["parameters", "remove-cell"]
data = "synthetic"
study = None
profile = "quick"
seed = 0
n_patients = None
out = "_build"
n_repeats = 5

# %% tags=["remove-cell"]
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import phenokin as pk
from phenokin.phenotyping import study_checks as checks
from phenokin.phenotyping.description import analyze_phenotypes
from phenokin.phenotyping.perturbation import permute_tensor
from phenokin.phenotyping.study_splits import UnsupportedSplitError
from phenokin.report import study_figures, study_findings, study_methods, study_tables, study_traits
from phenokin.report.browser import build_cards, show_browser
from phenokin.report.masking import Mask
from phenokin.report.survival import get_masked_curves, plot_survival
from phenokin.runs.chapter import Chapter
from phenokin.runs.study import ReportSettings

STABLE_SHARE = 0.8
WITHHELD_NOTE = (
    " An estimate is withheld if the members, or the others, include 1 to 10 patients with the "
    "outcome or without it. The build's private file study_phenotypes.csv withholds nothing."
)
MAX_CURVE_COUNT = 6
MIN_UNKNOWN_GROUP_SIZE = 100  # A smaller column would have most rows of the baseline table hidden.

run = Chapter("study", globals())
inputs, records, mask = run.inputs, run.inputs.records, run.mask
cohort, tensor = inputs.study_cohort, inputs.study_tensor
settings = ReportSettings(**inputs.study["report"])
outcome_settings = inputs.study["describe_phenotypes"]


def show_table(table, caption, anchor, **options):
    """Show a table that is already masked, with its download."""
    run.table(table, caption, unmasked=True, anchor=anchor, download=True, **options)


# %% tags=["remove-cell"]
# The phenotypes, and their stability beside that of a tensor with no structure.
template = pk.Limestone(settings.choose_phenotype_count(len(tensor)), random_state=seed)
model = run.fit(template, tensor)
stability = model.recurrence(tensor, n_repeats)
permuted = permute_tensor(tensor, seed)
permuted_stability = run.fit(template, permuted).recurrence(permuted, n_repeats)

# Only the phenotypes that may be published, under labels that may be.
labels = pd.Series(
    {card.number: f"{card.number}: {card.label}" for card in build_cards(model, tensor, mask)},
    dtype=str,
)
is_stable = stability["recurrence"] >= STABLE_SHARE
stable_count = int(is_stable[labels.index].sum())
is_permuted_stable = permuted_stability["recurrence"] >= STABLE_SHARE
permuted_stable_count = int(is_permuted_stable.sum())

analysis = analyze_phenotypes(model, records, cohort, tensor=tensor, **outcome_settings)
associations = {
    name: study_tables.select_reportable_associations(rows, labels, mask)
    for name, rows in analysis.associations.groupby("outcome", sort=False)
}
outcome_name, outcome = next(iter(analysis.outcomes.items()), (None, None))
outcome_name = outcome_name and study_methods.describe_outcome_name(outcome_name)

# %% tags=["remove-cell"]
check, prediction_summary = None, "Prediction was not tested, because the study has no outcome."
if outcome is not None:
    # The features of a dated outcome end before its follow-up starts.
    is_same_window = (outcome.cohort.window, outcome.cohort.codes) == (cohort.window, cohort.codes)
    try:
        check = checks.check_prediction(
            template,
            records,
            outcome,
            tensor if is_same_window else inputs.build_tensor(outcome.cohort),
            test_set=settings.test_set,
            horizon_days=outcome_settings.get("follow_up_days"),
            seed=seed,
        )
    except UnsupportedSplitError as error:
        prediction_summary = f"Prediction of {outcome_name} was not tested, because {error}."
    else:
        score_mask = Mask(mask.active, sample_size=len(check.tested))
        floor = list(outcome.covariates.columns[outcome.covariates.nunique() > 1])
        prediction_summary = study_findings.summarize_prediction(
            check, outcome_name, floor, score_mask
        )

cohort_settings = inputs.study[inputs.study_cohort_builder.__name__]
selection = study_methods.describe_selection(records, cohort, cohort_settings, mask)
association_summaries = [
    study_findings.summarize_associations(study_methods.describe_outcome_name(name), rows)
    for name, rows in associations.items()
]
run.glue(
    source=inputs.description,
    patient_count=mask.count(len(cohort)),
    selection=selection
    + " No study file names a cohort, so this one is the default." * (not cohort_settings),
    phenotype_summary=study_findings.summarize_phenotypes(labels, is_stable, is_permuted_stable),
    permuted_count=len(permuted_stability),
    shown_count=len(labels),
    listed_share=float(model.shares_["listed"]),
    stable_count=stable_count,
    permuted_stable_count=permuted_stable_count,
    association_summary=" ".join(association_summaries) or "The study has no outcome.",
    prediction_summary=prediction_summary,
    disclosure="Counts of patients are rounded to five, and a share is the range that the rounded "
    "counts allow. A cell is hidden if it has 1 to 10 patients, or would reveal one that has."
    if mask.active
    else "This copy is an example: its patients are simulated, so its counts are exact.",
)

# %% [markdown]
# - **Patients.** {glue:text}`patient_count`, from {glue:text}`source`. {glue:text}`selection`
# - **Phenotypes.** {glue:text}`phenotype_summary`
# - **Outcomes.** {glue:text}`association_summary`
# - **Prediction.** {glue:text}`prediction_summary`
#
# Intervals are 95% confidence intervals. {glue:text}`disclosure`
#
# ## Patients

# %% tags=["remove-input"]
attrition = study_tables.format_attrition(cohort.attrition, mask)
show_table(attrition, "From the records to the cohort.", "attrition")
if cohort.unmatched:
    run.show_note(f"No record has a code that begins with {' or '.join(cohort.unmatched)}.")

# %% tags=["remove-input"]
baseline_values, groups = analysis.trait_values, pd.DataFrame(index=analysis.trait_values.index)
caption = "Baseline characteristics: counts with shares, and means ± standard deviations."
baseline_window = members_window = ""
if outcome is not None and outcome.kind != "continuous":
    baseline_window, members_window = study_methods.describe_care_windows(baseline_values, outcome)
    baseline_values = baseline_values.assign(**outcome.covariates)
    titles = ["cases", "controls"] if outcome.column == "label" else ["outcome", "no outcome"]
    groups[titles[0]], groups[titles[1]] = outcome.values == 1, outcome.values == 0
    if outcome.values.isna().sum() >= MIN_UNKNOWN_GROUP_SIZE:
        groups["not analysed"] = outcome.values.isna()
    caption += f" The outcome is {outcome_name}." * (outcome.column != "label")
    caption += baseline_window
    caption += " A standardized difference under 0.1 is commonly taken as balanced."
show_table(study_traits.format_group_traits(baseline_values, groups, mask), caption, "baseline")

# %% [markdown]
# ## Phenotypes
#
# A phenotype is a set of codes that occur together in some patients. A patient can have several
# phenotypes, or none. Together they explain {glue:text}`listed_share:.0%` of what was counted; the
# rest is background, and conditions too rare to be listed.

# %% tags=["remove-input"]
if len(labels):
    show_browser(model, tensor, mask, stability["recurrence"], records=records, anchor="phenotype")
else:
    run.show_note("No phenotype has enough patients to be shown.")

# %% [markdown]
# ## Who has them

# %% tags=["remove-input"]
members = analysis.members[labels.index].rename(columns=labels)
is_main = ~analysis.trait_values.columns.isin(analysis.cohort_traits.query("level != ''")["trait"])
show_table(
    study_traits.format_member_traits(analysis.trait_values.loc[:, is_main], members, mask),
    "The patients who have each phenotype. Values are shares, or means ± standard deviations."
    + members_window,
    "members",
)
for number, name in enumerate(analysis.trait_values.columns[~is_main], start=1):
    table = study_traits.format_member_traits(analysis.trait_values[[name]], members, mask)
    if len(table.columns) > 1:
        table = table.rename(columns=lambda title: title.split(": ", 1)[-1])
        show_table(
            table,
            f"The patients who have each phenotype, by {name.replace('_', ' ')}.",
            f"members-{number}",
            folded=True,
        )

# %% [markdown]
# ## Outcomes

# %% tags=["remove-input"]
if not associations:
    run.show_note("The study has no outcome: name one under describe_phenotypes in a study file.")
for number, (key, rows) in enumerate(associations.items(), start=1):
    measured, name = analysis.outcomes[key], study_methods.describe_outcome_name(key)
    if mask.enough(left_out_count := measured.values.isna().sum()) and left_out_count:
        attrition = study_tables.format_attrition(measured.attrition, mask)
        show_table(attrition, f"Who could be analysed for {name}.", f"outcome-{number}-attrition")
    if rows.empty:
        run.show_note(f"No phenotype has enough patients to be compared on {name}.")
        continue
    if len(estimated := rows.dropna(subset="estimate")):
        figure, axes = plt.subplots(figsize=(6.4, 0.9 + 0.33 * len(estimated)))
        study_figures.plot_associations(estimated, axes)
        run.figure(
            figure,
            f"Each phenotype's members against the other patients, for {name}. A filled point "
            "passes the correction for multiple tests (q < 0.05).",
            anchor=f"outcome-{number}-estimates",
            download=True,
        )
    show_table(
        study_tables.format_associations(rows, mask),
        f"Associations with {name}. {measured.description} Estimates are adjusted for "
        f"{study_methods.describe_adjustment(rows)}."
        + WITHHELD_NOTE
        * rows["note"].eq("withheld").any().item(),
        f"outcome-{number}",
    )
    if measured.kind != "time":
        continue
    numbers = labels.index[np.argsort(rows["p_value"].to_numpy(float), kind="stable")]
    numbers = [n for n in numbers if labels[n] in estimated.index]
    numbers = [n for n in numbers if len(get_masked_curves(analysis, key, n, mask))]
    if not (numbers := numbers[:MAX_CURVE_COUNT]):
        run.show_note(f"No phenotype has enough events of {name} for a survival curve.")
        continue
    row_count, column_count = (len(numbers) + 1) // 2, min(len(numbers), 2)
    figure = plt.figure(figsize=(3.4 * column_count, 2.7 * row_count))
    for index, phenotype in enumerate(numbers, start=1):
        axes = figure.add_subplot(row_count, column_count, index)
        plot_survival(analysis, key, phenotype, mask, axes)
        axes.set_title(study_figures.wrap_label(labels[phenotype], 36), fontsize=9)
    run.figure(
        figure,
        f"Unadjusted curves of {name}, for the phenotypes with the smallest p-values.",
        anchor=f"outcome-{number}-survival",
        download=True,
    )

# %% [markdown]
# ## Stability
#
# A phenotype is stable if at least 80% of refits, each on a random half of the patients, find it
# again. That holds for {glue:text}`stable_count` of the {glue:text}`shown_count` shown. As a
# negative control, the codes were permuted among the patients, and it then holds for
# {glue:text}`permuted_stable_count` of {glue:text}`permuted_count`.

# %% tags=["remove-input"]
if study_findings.has_control_failed(stable_count, permuted_stable_count):
    run.show_note(
        "The control has at least half as many stable phenotypes as the records, so stability is "
        "uninformative here, in this table and on the cards. A phenotype of one code can recur "
        "only because some patients have that code many times."
    )
if len(labels):
    table = stability.loc[labels.index].set_axis(pd.Index(labels, name="phenotype"))
    show_table(
        table.rename(columns={"recurrence": "share of refits", "likeness": "mean similarity"}),
        f"Each phenotype over {n_repeats} refits. Its similarity to its match is from 0 to 1.",
        "stability-table",
        decimals=2,
        folded=True,
    )

# %% [markdown]
# ## Prediction
#
# {glue:text}`prediction_summary`

# %% tags=["remove-input"]
if check is not None:
    tested = check.tested
    scores = {
        "AUC": study_tables.format_scores(check.auc, score_mask),
        "change from the floor": study_tables.format_scores(
            check.gains.drop(checks.FLOOR), score_mask, "+"
        ),
    }
    show_table(
        pd.DataFrame(scores, check.auc.index).fillna("").rename_axis("model"),
        f"Of {mask.count(len(tested))} test patients, {mask.count(tested['label'].sum())} had the "
        "outcome"
        + f" within {check.horizon_days} days; those censored earlier are left out"
        * bool(check.horizon_days)
        + f". The floor model uses {study_methods.describe_covariates(floor)}.",
        "prediction-auc",
    )
    run.show_note(
        f"{study_findings.summarize_controls(check)} {study_findings.explain_split(check)}"
    )

    figure, axes = plt.subplots(figsize=(3.8, 3.6))
    study_figures.plot_calibration(study_figures.group_by_risk(tested, mask), axes)
    run.figure(
        figure,
        "Calibration of the floor with phenotypes, in groups of test patients by predicted risk. "
        "The dashed line is ideal."
        + " Controls were sampled, so these are not the population's risks."
        * (cohort.matched_sets is not None),
        anchor="calibration",
        download=True,
    )
    scores = {
        name: study_tables.format_scores(check.calibration.filter(like=name), score_mask)
        for name in ("slope", "intercept")
    }
    show_table(
        pd.DataFrame(scores).rename_axis("model"),
        "A slope of 1 and an intercept of 0 are ideal. A lower slope means overconfidence, and a "
        "higher intercept that risk is underestimated.",
        "calibration-table",
    )

# %% tags=["remove-cell"]
paragraphs = [
    selection,
    study_methods.describe_fit(model, tensor, cohort, n_repeats),
    study_methods.describe_regressions(analysis),
    study_methods.describe_check(check, outcome_name, floor) if check else "",
    "Counts of patients are rounded to five, and those of 1 to 10 are withheld." * mask.active,
]
run.glue(methods=" ".join(filter(None, paragraphs)))

# %% [markdown]
# ## Methods
#
# > {glue:text}`methods`
#
# Ho JC, Ghosh J, Steinhubl SR, Stewart WF, Denny JC, Malin BA, Sun J. Limestone: high-throughput
# candidate phenotype generation via tensor factorization. *Journal of Biomedical Informatics*
# 2014;52. doi:10.1016/j.jbi.2014.07.001
#
# ## Limits
#
# Phenotypes describe what was recorded, and need a clinician's review. An association is not an
# effect of treatment: a drug also marks the illness that it was given for. The intervals take the
# phenotypes and the fitted models as given. Every further cohort, window or number of phenotypes
# that is tried adds comparisons that no correction here covers.

# %% tags=["remove-cell"]
run.check("the size of the cohort", len(cohort), expected=8_088, within=0)
run.check("the stable phenotypes", stable_count, expected=28, within=4)
results = [
    ("phenotypes", "stable phenotypes", stable_count, stable_count),
    (checks.PERMUTED_TENSOR, "stable phenotypes", permuted_stable_count, permuted_stable_count),
    ("phenotypes", "patients", len(cohort), float(mask.values(len(cohort)))),
]
if check is not None:
    auc = check.auc["estimate"]
    run.check("the phenotypes' AUC", auc[checks.PHENOTYPES], expected=0.68, within=0.03)
    run.check("the AUC of permuted labels", auc[checks.PERMUTED_LABELS], expected=0.5, within=0.03)
    for measure, table in [
        ("AUC", check.auc),
        ("AUC change from the floor", check.gains.drop(checks.FLOOR)),
        ("calibration slope", check.calibration.filter(like="slope")),
    ]:
        results += [
            (method, measure + suffix, value, float(score_mask.round_scores(value)))
            for method, row in table.iterrows()
            for suffix, value in zip(["", ", low", ", high"], row, strict=True)
        ]
    predictions = check.predictions.query("method != @checks.PERMUTED_LABELS")
    predictions = predictions.assign(patient_id=tensor.patient_ids[predictions["row"]])
    columns = ["patient_id", "fold", "method", "label", "probability"]
    run.save_private_table("study_predictions", predictions[columns])
run.save(pd.DataFrame(results, columns=["method", "measure", "value", "masked_value"]))

scores = pd.DataFrame(model.transform(tensor), tensor.patient_ids, model.get_feature_names_out())
scores = scores.round(3).assign(index_date=cohort.index_dates.array)
run.save_private_table("study_scores", scores.rename_axis("patient_id").reset_index())
run.save_private_table("study_phenotypes", analysis.table.reset_index())
run.save_private_table("study_definitions", model.phenotypes_)
run.save_private_model("study", model)
