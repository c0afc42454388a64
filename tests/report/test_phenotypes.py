import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from phenokin import CountTensor, Limestone
from phenokin.report.masking import Mask
from phenokin.report.phenotypes import (
    build_phenotype_table,
    plot_phenotype,
    select_reportable_entries,
    select_reportable_pairs,
)


def fit_planted_model():
    dense = np.zeros((60, 4, 4), int)
    dense[:30, 0, 0], dense[:3, 0, 1] = 4, 8  # A common phenotype with a rare drug in it.
    dense[30:40, 1, 2] = 5  # Ten patients.
    dense[40:, 2, 3], dense[40, 2, 3] = 1, 60  # Twenty patients, but mostly one.
    axes = {
        "diagnosis": pd.Series(["common", "ten", "dominated", "unused"], list("abcd")),
        "medication": pd.Series(["usual", "rare", "ten's", "one's"], list("wxyz")),
    }
    tensor = CountTensor(dense, None, axes)
    return Limestone(3, random_state=0).fit(tensor), tensor


def test_mask_withholds_small_or_single_patient_phenotypes_and_rare_codes():
    model, tensor = fit_planted_model()
    assert select_reportable_entries(model, tensor, Mask(True))["name"].tolist() == [
        "common",
        "usual",
    ]
    table = build_phenotype_table(model, tensor, Mask(True)).to_numpy().tolist()
    assert table == [["common (1.00)", "usual (0.85)", "≈145", "45-55%", ""]]
    pairs = select_reportable_pairs(np.ones(4), tensor, Mask(True))
    assert pairs["medication"].tolist() == ["usual", "one's"]


def test_entry_of_few_orders_is_withheld_although_its_code_is_common():
    dense = np.zeros((50, 2, 2), int)
    dense[:20, 0, 0], dense[:3, 0, 1], dense[20:, 1, 1] = 1, 1, 1
    tensor = CountTensor(dense)
    model = Limestone(2, random_state=0).fit(tensor)
    assert len(model.phenotypes_) == 5
    assert len(select_reportable_entries(model, tensor, Mask(True))) == 4


def test_unmasked_table_lists_every_phenotype_with_its_cautions():
    model, tensor = fit_planted_model()
    assert build_phenotype_table(model, tensor, Mask(False))["caution"].tolist() == [
        "",
        "mostly one patient",
        "",
    ]


def test_phenotype_table_is_empty_when_everything_is_withheld():
    tensor = fit_planted_model()[1][28:33]
    assert build_phenotype_table(Limestone(2).fit(tensor), tensor, Mask(True)).empty


def test_phenotype_plot_gives_a_mode_one_color_whichever_others_are_listed():
    def get_colors(modes):
        entries = pd.DataFrame({"mode": modes, "name": "$x^$", "probability": 0.5})
        axes = plot_phenotype(entries, Figure().subplots(), max_entries=2)
        axes.figure.draw_without_rendering()  # A name is text, never a formula.
        return [bar.get_facecolor() for bar in axes.patches]

    colors = get_colors(["diagnosis", "medication", "procedure", "lab", "mode_3"])
    assert len(set(colors)) == 5
    assert get_colors(["diagnosis", "lab", "lab", "lab"]) == [colors[0], colors[3], colors[3]]
