"""The tree that links each phenotype to its parent at a lower rank."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes

Node = tuple[int, int]  # A rank, and a phenotype of the fit at that rank.


def plot_lineage(
    parents: pd.DataFrame,
    entries_by_rank: Mapping[int, pd.DataFrame],
    leaves: Sequence[int],
    axes: Axes,
) -> Axes:
    """Plot selected phenotypes of the highest rank, and their ancestors.

    Parameters
    ----------
    parents : DataFrame
        The result of ``lineage``.
    entries_by_rank : mapping of int to DataFrame
        The rows of ``phenotypes_`` that may be published. A node is labeled with the first entry
        of each mode, or "withheld" if it has none.
    leaves : sequence of int
        The phenotypes of the highest rank to plot.
    """
    ranks = sorted(entries_by_rank)
    parent_by_node = parents.set_index(["n_phenotypes", "phenotype"])["parent"]
    paths = []
    for leaf in leaves:
        path = [(ranks[-1], leaf)]
        for rank in reversed(ranks[:-1]):
            path.insert(0, (rank, parent_by_node[path[0]]))
        paths.append(path)
    paths.sort()
    rows_by_node: dict[Node, list[int]] = {}
    for row, path in enumerate(paths):
        for node in path:
            rows_by_node.setdefault(node, []).append(row)
    positions = {
        node: (ranks.index(node[0]), float(np.mean(rows))) for node, rows in rows_by_node.items()
    }

    color = sns.color_palette()[0]
    for path in paths:
        for (x, y), (_, next_y) in pairwise(positions[node] for node in path):
            axes.plot([x, x + 0.5, x + 0.5, x + 1], [y, y, next_y, next_y], color=color)
    box_style = {"boxstyle": "round", "facecolor": "white", "edgecolor": color}
    for (rank, phenotype), (x, y) in positions.items():
        entries = entries_by_rank[rank][entries_by_rank[rank]["phenotype"] == phenotype]
        names = entries.groupby("mode", sort=False)["name"].first()
        text = "\n".join(_truncate_name(str(name)) for name in names) or "withheld"
        axes.text(x, y, text, ha="center", va="center", size=7, bbox=box_style)
    axes.set_xticks(range(len(ranks)), map(str, ranks))
    axes.set(xlim=(-0.5, len(ranks) - 0.5), ylim=(len(paths) - 0.4, -0.6), yticks=[])
    axes.set_xlabel("Number of phenotypes")
    axes.grid(visible=False)
    return axes


def _truncate_name(name: str, width: int = 28) -> str:
    return name if len(name) <= width else f"{name[: width - 1]}…"
