"""Draw NHANES's heaviest phenotypes into ``book/_static/phenotypes.png``.

Run ``python -m benchmarks.phenotype_picture``, with PHENOKIN_DATA set.
"""

import sys
import textwrap
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import FancyBboxPatch

import phenokin as pk
from benchmarks.harness import ROOT
from phenokin.report.masking import Mask
from phenokin.report.phenotypes import select_reportable_entries
from phenokin.runs import public_data

PICTURE_PATH = ROOT / "book" / "_static" / "phenotypes.png"
PHENOTYPE_COUNT = 30
ROW_COUNT, COLUMN_COUNT = 2, 3
MAX_ENTRY_COUNTS = {"diagnosis": 2, "medication": 4}
COLORS = {"diagnosis": "#0173b2", "medication": "#de8f05"}
TEXT_COLOR, MUTED_COLOR = "#1f2933", "#5b6673"


def draw_card(entries: pd.DataFrame, prevalence: float, axes: Axes) -> None:
    """Draw one phenotype's rows of ``phenotypes_`` as labeled bars, diagnoses first."""
    height = sum(MAX_ENTRY_COUNTS.values()) + 1.75
    axes.set(xlim=(-0.05, 1.05), ylim=(height, 0))
    axes.set_axis_off()
    outline: dict[str, Any] = {"facecolor": "white", "edgecolor": "#d5dae0", "mutation_aspect": 12}
    axes.add_patch(
        FancyBboxPatch(
            (-0.045, 0.05), 1.09, height - 0.1, "round,pad=0,rounding_size=.03", **outline
        )
    )
    axes.text(0, 0.65, f"{prevalence:.0%} of patients", color=MUTED_COLOR, va="center", size=9)
    y = 1.6
    for mode, color in COLORS.items():
        rows = entries[entries["mode"] == mode].head(MAX_ENTRY_COUNTS[mode])
        for name, probability in rows[["name", "probability"]].to_numpy():
            for width, alpha in (1, 0.07), (probability, 0.33), (0.01, 1):
                axes.barh(y, width, 0.86, color=color, alpha=alpha, linewidth=0)
            text = textwrap.shorten(name[:1].upper() + name[1:], 36, placeholder="…")
            weight = "bold" if y == 1.6 else "normal"
            axes.text(0.03, y, text, color=TEXT_COLOR, va="center", size=8.5, weight=weight)
            y += 1
        y += 0.25


def main() -> None:
    directories = public_data.find_public_directories() or sys.exit(public_data.MISSING_MESSAGE)
    tensor = pk.count_tensor(pk.read(directories["nhanes"]), group_drugs="ingredient")
    model = pk.Limestone(PHENOTYPE_COUNT, random_state=0).fit(tensor)
    entries = select_reportable_entries(model, tensor, Mask(active=True))
    # Several phenotypes may treat one disease; the picture has the heaviest for each.
    leading = entries[entries["mode"] == "diagnosis"].groupby("phenotype")["code"].first()
    numbers = leading.drop_duplicates().index[: ROW_COUNT * COLUMN_COUNT]

    figure = Figure(figsize=(3 * COLUMN_COUNT, 2.05 * ROW_COUNT + 0.3), layout="constrained")
    for axes, number in zip(figure.subplots(ROW_COUNT, COLUMN_COUNT).flat, numbers, strict=True):
        prevalence = model.summary_.loc[number, "prevalence"]
        draw_card(entries[entries["phenotype"] == number], prevalence, axes)
    figure.supxlabel(
        f"{len(numbers)} of {PHENOTYPE_COUNT} phenotypes of people with a prescription in "
        "NHANES (CDC/NCHS).\n"
        "A bar is the share "
        "of a diagnosis (blue) or a drug (orange) in the phenotype's prescriptions.",
        color=MUTED_COLOR,
        size=8.5,
    )
    figure.savefig(PICTURE_PATH, dpi=180, facecolor="white", metadata={"Software": None})


if __name__ == "__main__":
    main()
