"""A self-contained HTML page that plots a sweep's results."""

import html
from pathlib import Path

import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from phenokin._utils.atomic_write import replace_path_atomically
from phenokin.report.display import apply_book_style, encode_png

_REPEAT_COLUMNS = ("seed", "repeat")
_MAX_LINES = 10
_CSS = """body { font-family: sans-serif; max-width: 60rem; margin: 2rem auto; padding: 0 1rem }
img { max-width: 100% } td, th { padding: .2rem .6rem; text-align: left }"""


def write_sweep_page(
    chapter: str, results: pd.DataFrame, swept_parameters: list[str], path: Path
) -> None:
    """Plot each measure against the first swept parameter, with the spread over seeds."""
    apply_book_style()
    results = results if swept_parameters else results.assign(run="defaults")
    x_column = next(
        (name for name in swept_parameters if name not in _REPEAT_COLUMNS),
        swept_parameters[0] if swept_parameters else "run",
    )
    sections = [
        _render_section(str(name), rows, x_column)
        for name, rows in results.groupby("measure", sort=False)
    ]
    title = html.escape(f"Sweep of the {chapter} chapter")
    with replace_path_atomically(path) as temporary_path:
        temporary_path.write_text(
            f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{title}</title>'
            f"<style>{_CSS}</style><h1>{title}</h1><p>Points are means over seeds and repeats; "
            f"bars span the lowest to the highest.</p>{''.join(sections)}</html>",
            encoding="utf-8",
        )


def _render_section(measure: str, rows: pd.DataFrame, x_column: str) -> str:
    other_columns = rows.columns.drop(
        ["measure", "value", x_column, *_REPEAT_COLUMNS], errors="ignore"
    )
    labels = [name for name in other_columns if rows[name].nunique(dropna=False) > 1]
    lines = (
        [_format_line_label(row) for row in rows[labels].to_dict("records")] if labels else "all"
    )
    rows = rows.assign(line=lines, **{x_column: rows[x_column].astype(object).fillna("None")})
    line_labels = rows["line"].unique()
    plotted_rows = rows[rows["line"].isin(line_labels[:_MAX_LINES])]
    figure = Figure()
    axes = figure.subplots()
    style = {"errorbar": ("pi", 100), "linewidth": 1.2, "markersize": 4}
    style["dodge"] = 0.2 if len(line_labels) > 1 else False
    sns.pointplot(
        plotted_rows, x=x_column, y="value", hue="line", legend=bool(labels), ax=axes, **style
    )
    axes.set(ylabel=measure)
    if labels:
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    table = rows.pivot_table(
        index="line", columns=x_column, values="value", sort=False
    ).rename_axis(None)
    truncation_note = f"<p>The figure draws the first {_MAX_LINES} rows of the table.</p>"
    title = html.escape(f"{measure} against {x_column}")
    return (
        f'<h2>{title}</h2><img alt="{title}" src="data:image/png;base64,{encode_png(figure)}">'
        f"{truncation_note if len(line_labels) > _MAX_LINES else ''}"
        f"{table.to_html(border=0, na_rep='', float_format='{:.4g}'.format)}"
    )


def _format_line_label(labels: dict[str, object]) -> str:
    non_null_labels = {name: value for name, value in labels.items() if pd.notna(value)}
    return ", ".join(
        value if isinstance(value, str) else f"{name} {value:g}"
        for name, value in non_null_labels.items()
    )
