"""Every chapter at minimal settings, on records with planted ids, small groups and markup."""

import base64
import gzip
import html
import io
import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
import zlib

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup

import data_synth
import phenokin as pk
from phenokin.report.downloads import format_table_link
from phenokin.report.masking import Mask
from phenokin.report.spreadsheet import write_workbook
from phenokin.runs.chapter_registry import load_chapters
from phenokin.runs.paths import SOURCE_DIRECTORY
from phenokin.similarity.splits import TEST_FRACTION
from support.claims_page import find_link_mismatches

ID_PREFIX = "ZQX"
RARE_PREFIX = "Qqrare"
MARKUP = r"<b>$x$</b> *y*"
FORMULA = "=1+1"
SECRETS = re.compile(
    rf"{ID_PREFIX}\d|{RARE_PREFIX}|secret-directory|{re.escape(sys.prefix)}", re.IGNORECASE
)
DOWNLOAD_PATTERN = re.compile(r"data:[\w./+-]+;base64,([\w+/=]+)")
# Matching must leave 50 patients in each disease cohort. The simulation has its minimum size.
PATIENT_COUNT, SIMULATION_SIZE = 4000, 2000
SINGLE_KERNEL_SCRIPT = SOURCE_DIRECTORY / "tests" / "support" / "single_kernel.py"
# Masking needs no converged model. Where a chapter's default is a list, this is its only item.
MINIMAL_PARAMETERS = {
    "n_phenotypes": 8,
    "n_starts": 2,
    "n_repeats": 1,
    "n_splits": 2,
    "max_iter": 4,
    "max_epochs": 1,
    "embedding_size": 8,
    "n_filters": 8,
    "noise_share": 0.5,
    "order_signal": 1.0,
    "margin": 1.0,
}
# The same for the slowest settings that are not parameters.
MINIMAL_CODE = {
    "settings.choose_phenotype_count(len(tensor))": "8",
    "CNN(random_state=seed)": "CNN(max_epochs=1, random_state=seed)",
    "TripletCNN(n_neighbors": "TripletCNN(max_epochs=1, n_neighbors",
    "[:120]": "[:10]",
    '"auto", random_state=seed), run.simulation': "8, random_state=seed), run.simulation",
    '(first_tensor, "auto")': "(first_tensor, 20)",
    '(second_tensor, "auto",': "(second_tensor, 25,",
}


def build_planted_tables():
    tables = {
        name: table.astype(dict.fromkeys(table.select_dtypes("category"), "str"))
        for name, table in data_synth.simulate(PATIENT_COUNT, seed=5).tables.items()
    }
    for name in "patients", "diagnoses", "medications":
        tables[name]["patient_id"] = ID_PREFIX + tables[name]["patient_id"].astype(str)
    names, groups = tables["code_names"], tables["groups"]
    names["name"] = MARKUP + names["name"]
    groups["group"] = groups["kind"].map({"diagnosis": MARKUP, "drug": FORMULA}) + groups["group"]

    # Seven patients of each cohort get a code and a drug of their own, so often that both methods
    # find them. New visits come after the index date: earlier ones would make them unmatchable.
    records = pk.Records(**tables)
    cohorts = [pk.case_control(records), pk.disease_cohorts(records)]
    rows = []
    for index, (cohort, other_cohort) in enumerate([cohorts, cohorts[::-1]]):
        candidates = cohort.index_dates[cohort.labels == cohort.labels.max()]
        small_group = candidates.drop(other_cohort.labels.index, errors="ignore").head(7)
        assert len(small_group) == 7
        code, drug = f"{RARE_PREFIX}{index}", f"{RARE_PREFIX}drug{index}"
        for patient, date in small_group.items():
            visit_days = records.diagnoses.query("patient_id == @patient and date < @date")["date"]
            days = [*visit_days.unique(), *(date + pd.to_timedelta(range(1, 200), unit="D"))]
            rows += [(patient, day, code, "local", drug) for day in days]
    # The study report tabulates this column. Seven cases have a value of their own.
    patients = tables["patients"]
    languages = np.resize([MARKUP, FORMULA, "other"], len(patients))
    is_rare = patients["patient_id"].isin(cohorts[0].labels.nlargest(7).index)
    patients["language"] = np.where(is_rare, f"{RARE_PREFIX}language", languages)
    extra = pd.DataFrame(rows * 10, columns=["patient_id", "date", "code", "system", "drug"])
    undated = tables["diagnoses"].head(7).assign(date=pd.NaT)
    tables["diagnoses"] = pd.concat([tables["diagnoses"], extra.drop(columns="drug"), undated])
    orders = extra.rename(columns={"code": "diagnosis"})
    tables["medications"] = pd.concat([tables["medications"].assign(system="icd9"), orders])
    return tables


def write_minimal_sources(directory):
    """Copy the book's sources, with MINIMAL_PARAMETERS as each chapter's defaults."""
    for name in "book", "notebooks":
        shutil.copytree(SOURCE_DIRECTORY / name, directory / name)
    for name in "_config.yml", "_toc.yml":
        shutil.copy(SOURCE_DIRECTORY / name, directory)
    # The API reference is slow to render and holds no data. test_site.py searches it for paths.
    reference = directory / "book" / "api.md"
    reference.write_text(re.sub("<!-- generated: (api|exports) .*", "", reference.read_text()))
    for chapter in load_chapters().values():
        source = chapter.script_path.read_text()
        for name in MINIMAL_PARAMETERS.keys() & chapter.defaults.keys():
            value = MINIMAL_PARAMETERS[name]
            value = [value] if isinstance(chapter.defaults[name], list) else value
            source = re.sub(rf"(?m)^{name} = .*", f"{name} = {value}", source, count=1)
        for old, new in MINIMAL_CODE.items():
            source = source.replace(old, new)
        (directory / "notebooks" / chapter.script_path.name).write_text(source)


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("secret-directory")
    (directory / "data").mkdir()
    for name, table in build_planted_tables().items():
        table.to_csv(directory / "data" / f"{name}.csv", index=False)
    write_minimal_sources(directory / "sources")
    command = ["book", "--data", directory / "data", "--out", directory / "out"]
    command += ["--patients", str(SIMULATION_SIZE)]
    environment = os.environ | {"PHENOKIN_DATA": "", "PHENOKIN_SOURCES": str(directory / "sources")}
    subprocess.run([sys.executable, SINGLE_KERNEL_SCRIPT, *command], check=True, env=environment)
    return directory / "out"


def test_minimal_code_patterns_match_chapters():
    sources = "".join(chapter.script_path.read_text() for chapter in load_chapters().values())
    assert [pattern for pattern in MINIMAL_CODE if pattern not in sources] == []


def find_secrets(content):
    """Return the matches of SECRETS in a file's bytes, or in its members if it is an archive."""
    if content.startswith(b"PK\x03\x04"):
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            parts = [
                part for name in archive.namelist() for part in (name.encode(), archive.read(name))
            ]
        return set().union(*map(find_secrets, parts))
    if content.startswith(b"\x1f\x8b"):
        return find_secrets(gzip.decompress(content))
    if content.startswith(b"# Sphinx inventory"):
        return find_secrets(zlib.decompress(content.split(b"\n", 4)[4]))
    # Base 64 matches a short pattern by chance.
    text = re.sub(r'"image/png": "[^"]*"', "", content.decode(errors="replace"))
    downloads = map(base64.b64decode, DOWNLOAD_PATTERN.findall(text))
    text = DOWNLOAD_PATTERN.sub("", text)
    return set(SECRETS.findall(text)).union(*map(find_secrets, downloads))


def list_shareable_files(output_directory):
    return [
        path
        for path in output_directory.rglob("*")
        if path.is_file() and not path.is_relative_to(output_directory / "private")
    ]


def read_cell_outputs(output_directory, mime_type):
    for path in (output_directory / "html" / "_sources" / "notebooks").glob("*.ipynb"):
        for cell in json.loads(path.read_text())["cells"]:
            for output in cell.get("outputs", []):
                yield path.stem, "".join(output.get("data", {}).get(mime_type, ""))


@pytest.mark.slow
def test_build_includes_every_chapter(output_directory):
    pages = {path.stem for path in (output_directory / "html" / "notebooks").glob("*.html")}
    assert pages == {chapter.script_path.stem for chapter in load_chapters().values()}
    assert (
        "Stored outputs"
        in (output_directory / "html" / "notebooks" / "15_real_data.html").read_text()
    )


@pytest.mark.slow
def test_claims_page_reports_this_build(output_directory):
    link_count, mismatches = find_link_mismatches(output_directory / "html")
    assert link_count and mismatches == []
    page = (output_directory / "html" / "book" / "claims.html").read_text()
    assert "These records" in page and "records in the plain layout" in page


@pytest.mark.slow
def test_shareable_files_hold_no_id_path_or_small_group(output_directory):
    paths = [
        path
        for path in list_shareable_files(output_directory)
        if path.suffix not in (".png", ".woff2", ".ttf")
    ]
    assert output_directory / "phenotypes.xlsx" in paths
    leaks = {(path.name, found) for path in paths for found in find_secrets(path.read_bytes())}
    assert leaks == set()


def test_secret_search_finds_text_that_compression_hides(tmp_path):
    path = tmp_path / "leak.xlsx"
    write_workbook({"sheet": pd.DataFrame({"name": [f"{RARE_PREFIX}drug", f"{ID_PREFIX}7"]})}, path)
    assert not SECRETS.search(path.read_text(errors="replace"))
    link = format_table_link(pd.read_excel(path, engine="openpyxl"), [], "", "leak").encode()
    for content in path.read_bytes(), gzip.compress(path.read_bytes()), link:
        assert find_secrets(content) == {RARE_PREFIX, f"{ID_PREFIX}7"}


@pytest.mark.slow
def test_small_group_phenotype_is_fitted_but_withheld(output_directory):
    private, shared = (
        pd.read_csv(path / "phenotypes.csv")
        for path in (output_directory / "private", output_directory)
    )
    assert RARE_PREFIX.lower() in map(
        str.lower, find_secrets((output_directory / "private/phenotypes.csv").read_bytes())
    )
    assert 0 < shared["phenotype"].nunique() < private["phenotype"].nunique()


@pytest.fixture(scope="module")
def report_page(output_directory):
    page = output_directory / "html" / "notebooks" / "00_study.html"
    return BeautifulSoup(page.read_text(), "html.parser").article


@pytest.mark.slow
def test_site_opens_on_report_without_code_or_simulation(output_directory, report_page):
    assert "url=notebooks/00_study.html" in (output_directory / "html" / "index.html").read_text()
    assert not report_page.select("pre")
    assert "simulat" not in report_page.text.lower()
    assert (
        RARE_PREFIX.lower()
        in (output_directory / "private/study_definitions.csv").read_text().lower()
    )
    assert (
        f"{RARE_PREFIX}language" in (output_directory / "private/study_phenotypes.csv").read_text()
    )


@pytest.mark.slow
def test_report_workbooks_hold_rounded_counts_as_numbers_and_no_formula(report_page):
    workbooks = {
        link["download"]: pd.read_excel(
            io.BytesIO(base64.b64decode(link["href"].partition(",")[2])), engine="openpyxl"
        )
        for link in report_page.select("a[download$='.xlsx']")
    }
    assert len(workbooks) == len(report_page.select(".result-table")) + 1  # And the browser's.
    remaining = workbooks["attrition.xlsx"]["remaining"]
    assert (remaining % 5 == 0).all()
    # pandas reads a formula that was never evaluated as an empty cell.
    assert FORMULA in workbooks["members-1.xlsx"].columns


def read_results(directory):
    tables = {path.stem: pd.read_csv(path) for path in (directory / "results").glob("*.csv")}
    return pd.concat(tables, names=["chapter", "row"]).sort_index()


@pytest.mark.slow
def test_results_are_rounded_outside_private_and_exact_inside(output_directory):
    shared, private = read_results(output_directory), read_results(output_directory / "private")
    assert shared.drop(columns="value").equals(private.drop(columns="value"))
    is_simulated = shared["source"] == "simulation"
    assert shared["value"][is_simulated].equals(private["value"][is_simulated])
    is_score = ~is_simulated & (shared["measure"] != "density")
    for table, expected in (shared, True), (private, False):
        values = table["value"][is_score].dropna()
        assert np.allclose(values, values.round(3), rtol=0, atol=1e-9) == expected


@pytest.mark.slow
def test_prediction_scores_come_from_estimates_and_not_from_rounding_alone(output_directory):
    shared, private = (
        read_results(d).loc["confusion_matrices"]
        for d in (output_directory, output_directory / "private")
    )
    cohort_size = len(pd.read_csv(output_directory / "private" / "disease_cohorts.csv"))
    mask = Mask(active=True, sample_size=TEST_FRACTION * cohort_size)
    assert np.array_equal(mask.round_scores(shared["value"]), shared["value"])
    assert not np.array_equal(mask.round_scores(private["value"]), shared["value"])


@pytest.mark.slow
def test_results_name_their_source(output_directory):
    results = read_results(output_directory).reset_index()
    is_simulated = results["chapter"].isin(
        ["representation", "review", "indications", "sources", "patient_index"]
    )
    is_simulated |= results["measure"].str.contains("planted|on the simulation|days late")
    is_simulated |= results["cohort"].str.endswith(" design", na=False)
    expected = np.where(is_simulated, "simulation", "records")
    assert results.loc[results["source"] != expected, "measure"].tolist() == []


@pytest.mark.slow
def test_glued_scores_of_the_records_are_rounded(output_directory):
    glued = {}
    for path in (output_directory / "html" / "_sources" / "notebooks").glob("0[3-9]_*.ipynb"):
        for cell in json.loads(path.read_text())["cells"]:
            for output in cell.get("outputs", []):
                if name := output.get("metadata", {}).get("scrapbook", {}).get("name"):
                    glued[path.stem, name] = "".join(*output["data"].values())
    unrounded = {stem for (stem, _), text in glued.items() if re.search(r"\.\d{4}", text)}
    assert ("08_triplet_loss", "f1_after") in glued
    assert unrounded == set()


@pytest.mark.slow
def test_small_count_is_masked(output_directory):
    texts = "\n".join(text for _, text in read_cell_outputs(output_directory, "text/plain"))
    assert re.search(r"diagnoses +no date +<11", texts)


@pytest.mark.slow
def test_code_names_are_escaped(output_directory):
    pages = [path.read_text() for path in (output_directory / "html" / "notebooks").glob("*.html")]
    assert any(html.escape(MARKUP) in page for page in pages)
    assert not any("<b>$x$" in page or "<em>y</em>" in page for page in pages)


@pytest.mark.slow
def test_exported_results_agree_with_library(output_directory):
    def read_table(name):
        return pd.read_csv(output_directory / "private" / f"{name}.csv", index_col="patient_id")

    records = pk.read(output_directory.parent / "data")
    cohort = pk.case_control(records)
    assert read_table("case_control")["label"].to_dict() == cohort.labels.to_dict()
    expected = pk.load(output_directory / "private" / "limestone.pkin").transform(
        pk.count_tensor(records, cohort)
    )
    counts = read_table("phenotype_counts").loc[cohort.labels.index].to_numpy()
    assert counts == pytest.approx(expected, abs=0.01)

    neighbors = read_table("neighbours")
    assert set(neighbors.index) == set(read_table("disease_cohorts").index)
    assert set(neighbors["neighbour_id"]) <= set(neighbors.index)
    assert (neighbors["neighbour_id"] != neighbors.index).all()
    for name in "triplet", "softmax":
        assert len(pk.load(output_directory / "private" / f"{name}.pkin").classes_) == 3

    names = pd.read_csv(output_directory / "phenotypes.csv")["name"]
    assert names.str.startswith(f"'{FORMULA}").any()
    assert not names.str.startswith("=").any()
    assert (output_directory / "private").stat().st_mode & 0o077 == 0
