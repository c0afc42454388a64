"""The README's headline figures must agree with the stored benchmark results."""

import re

from phenokin.runs.paths import SOURCE_DIRECTORY
from phenokin.runs.stored_results import read_stored_results


def read_benchmark(name, index):
    return read_stored_results(f"benchmarks/{name}").set_index(index)


def test_headline_figures_match_stored_results():
    limestone = read_benchmark("limestone", "measure")["value"]
    recovery = read_benchmark("limestone_recovery", "solver")
    networks = read_benchmark("networks", ["embedding_size", "method"]).loc[64, "times_triplet_cnn"]
    steps = read_benchmark("scale_capped", ["rows", "step"]).sort_index().loc[200_000_000]
    scale = steps.loc[["read", "count_tensor of everyone"]]
    found = recovery[["fewest found", "most found"]]
    # The numbers in each row's "Result" cell, in order.
    expected = [
        f"{limestone['cp-apr, 80 iterations, set-up included: seconds']:.1f} "
        f"{limestone['cp-apr: times as fast as pyttb']:.0f}",
        f"{limestone['search, median of 5 seeds: seconds']:.1f} 5 "
        f"{limestone['search, slowest seed: times as fast as pyttb']:.0f}",
        " ".join(map(str, [*found.loc["search"].unique(), *found.loc["cp-apr"].unique()])),
        f"{networks['Keras, padded multi-hot']:.0f} {networks['Keras, padded lookup']:.1f}",
        f"{scale['cpu_seconds'].sum() / 60:.0f} {scale['peak_mb'].max() / 1000:.1f}",
    ]
    readme = (SOURCE_DIRECTORY / "README.md").read_text()
    section = readme.partition("## Headline figures")[2].partition("\n## ")[0]
    _, *cells = re.findall(r"^\| .+ \| (.+) \|$", section, re.MULTILINE)
    assert [" ".join(re.findall(r"\b\d+(?:\.\d+)?\b", cell)) for cell in cells] == expected


def test_default_solver_has_lower_stored_objective_than_pyttb():
    objectives = read_stored_results("benchmarks/limestone_objective").groupby("solver")[
        "objective"
    ]
    assert objectives.max()["search"] < objectives.min()[["cp-apr", "pyttb"]].min()


def test_readme_links_point_to_existing_files():
    paths = re.findall(r"\]\(([\w./-]+)\)", (SOURCE_DIRECTORY / "README.md").read_text())
    assert "book/glossary.md" in paths
    assert [path for path in paths if not (SOURCE_DIRECTORY / path).exists()] == []
