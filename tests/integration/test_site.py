"""The site of the committed outputs: complete, and usable from disk with no network."""

import re
import sys
from urllib.parse import unquote, urlsplit

import nbformat
import pytest
from bs4 import BeautifulSoup
from nbclient import NotebookClient
from playwright.sync_api import expect

from phenokin.cli import main
from phenokin.runs.execution.kernel import get_code_cells
from phenokin.runs.paths import SOURCE_DIRECTORY
from support.chromium import DESKTOP_VIEWPORT, PHONE_VIEWPORT, launch_chromium, open_phone_tab
from support.claims_page import find_link_mismatches

pytestmark = pytest.mark.slow
COUNT_CLIPPED_TABLES = """async () => {
    document.querySelectorAll("details").forEach(details => details.open = true);
    for (let frame = 0; frame < 3; frame++) await new Promise(requestAnimationFrame);
    const content = document.querySelector("article") ?? document.body;
    const limit = content.getBoundingClientRect().right;
    return [...document.querySelectorAll("td")].filter(
        cell => cell.getBoundingClientRect().right > limit + 1).length;
}"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    directory = tmp_path_factory.mktemp("site")
    assert main(["book", "--stored", "--out", str(directory)]) == 0
    return directory / "html"


@pytest.fixture(scope="module")
def pages(site):
    paths = [*site.glob("book/**/*.html"), *site.glob("notebooks/*.html")]
    assert paths
    return {path: BeautifulSoup(path.read_text(), "html.parser") for path in paths}


def test_links_and_resources_resolve_on_disk(pages):
    anchors = {path: {tag["id"] for tag in page.select("[id]")} for path, page in pages.items()}
    broken = set()
    for path, page in pages.items():
        for tag in page.select("[src], [href]"):
            url = urlsplit(tag.get("src") or tag["href"])
            if url.scheme == "data":  # An embedded download.
                is_valid = tag.has_attr("download")
            elif url.netloc:
                is_valid = tag.name == "a"
            else:
                target = (path.parent / unquote(url.path)).resolve() if url.path else path
                has_anchor = url.fragment in anchors.get(target, ()) or not url.fragment
                is_valid = target.exists() and has_anchor
            if not is_valid:
                broken.add((path.name, url.geturl()))
    assert broken == set()


def test_verdict_links_lead_to_tables_with_the_same_figures(site):
    link_count, mismatches = find_link_mismatches(site)
    assert mismatches == []
    assert link_count > 100
    assert "the book's stored outputs" in (site / "book" / "claims.html").read_text()


def test_site_files_hold_no_local_path(site):
    local_paths = [sys.prefix.encode(), str(SOURCE_DIRECTORY).encode(), str(site).encode()]
    files = [path for path in site.rglob("*") if path.is_file()]
    assert site / "book" / "api.html" in files
    assert [file for file in files if any(map(file.read_bytes().count, local_paths))] == []


def test_pages_show_no_unrendered_markup(pages):
    for path, page in pages.items():
        article = BeautifulSoup(str(page.article), "html.parser")
        for code in article.select("pre, code, .math"):
            code.decompose()
        assert not re.findall(r"\{(?:glue|cite)\S*|\$\$|generated:|\bnan\b", article.text), (
            path.name
        )


def test_bibliography_labels_match_citations(site, pages):
    labels = {
        entry["id"]: entry.select_one(".label").text.strip("[]")
        for entry in pages[site / "book" / "bibliography.html"].select(".citation")
    }
    links = [a for page in pages.values() for a in page.select("a[href*='bibliography.html#id']")]
    assert "Ho et al., 2014" in labels.values()
    assert links
    for link in links:
        assert " ".join(link.text.split()) in labels[urlsplit(link["href"]).fragment]


def test_api_reference_shows_names_of_fitted_attributes(site, pages):
    page = pages[site / "book" / "api.html"]
    for name, attribute in {"Limestone": "phenotypes_", "SoftmaxCNN": "weights_"}.items():
        entry = page.find(id=f"phenokin.{name}").parent
        assert attribute in [tag.text for tag in entry.select("strong")]


def test_downloadable_chapters_have_plain_prose_and_unchanged_code(site, pages):
    paths = list(site.glob("_sources/notebooks/*.ipynb"))
    assert len(paths) == len(list(site.glob("notebooks/*.html")))
    for path in paths:
        notebook = nbformat.read(path, as_version=4)
        prose = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")
        myst_pattern = r"\{[\w:-]+\}`|^:::|^```\{|^\(.+\)=$|\]\((?!https?:)"
        assert re.findall(myst_pattern, prose, flags=re.MULTILINE) == [], path.name
        for value in pages[site / "notebooks" / f"{path.stem}.html"].select(".pasted-text"):
            assert " ".join(value.text.split()) in prose.replace("\\", ""), path.name
        committed = nbformat.read(SOURCE_DIRECTORY / "notebooks" / path.name, as_version=4)
        downloaded_code, committed_code = (
            [cell.source for cell in get_code_cells(source)] for source in (notebook, committed)
        )
        assert downloaded_code == committed_code


@pytest.fixture(scope="module")
def tab():
    with launch_chromium() as browser:
        yield open_phone_tab(browser)


def find_browser_errors(tab, path, formula_count):
    errors = []
    listeners = {
        "requestfailed": lambda request: errors.append(f"cannot load {request.url}"),
        "pageerror": lambda error: errors.append(f"script error: {error}"),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)
    tab.goto(path.as_uri())
    tab.evaluate("window.MathJax?.startup?.promise")
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    if tab.locator(".math > mjx-container").count() != formula_count:
        errors.append("a formula is not typeset")
    if tab.locator("[data-mjx-error]").count():
        errors.append("a formula has an error")
    # A description has several words, unlike Sphinx's default, the file name.
    if not tab.evaluate("[...document.images].every(i => i.naturalWidth && i.alt.includes(' '))"):
        errors.append("a figure is broken or has no description")
    if tab.evaluate("document.documentElement.scrollWidth") > PHONE_VIEWPORT["width"]:
        errors.append("the page is wider than a phone")
    for viewport in DESKTOP_VIEWPORT, PHONE_VIEWPORT:
        tab.set_viewport_size(viewport)
        if tab.evaluate(COUNT_CLIPPED_TABLES):
            errors.append(f"a table is clipped at {viewport['width']} px")
    return errors


def test_pages_work_in_offline_browser(pages, tab):
    assert any(page.select(".math") and page.select("article img") for page in pages.values())
    errors = {
        path.name: find_browser_errors(tab, path, len(page.select(".math")))
        for path, page in pages.items()
    }
    assert {name: page_errors for name, page_errors in errors.items() if page_errors} == {}


def test_browser_check_detects_each_kind_of_error(tab, tmp_path):
    broken = tmp_path / "broken.html"
    broken.write_text('<img src="gone.png"><script>boom()</script><table width=2000><td>x</table>')
    assert len(find_browser_errors(tab, broken, formula_count=1)) == 7


@pytest.mark.parametrize("query", ["OMOP", "washout", "pk.count_tensor"])
def test_search_result_opens_its_section_with_highlighted_match(site, tab, query):
    tab.goto(f"{(site / 'search.html').as_uri()}?q={query}")
    tab.locator("#search-results li a").first.click()
    term = re.compile(query.removeprefix("pk."), re.IGNORECASE)
    expect(tab.locator(":target:not(article > section)")).to_contain_text(term)
    expect(tab.locator(":target .highlighted").first).to_have_text(term)
    expect(tab.locator(":target .highlighted").first).to_be_in_viewport()


def test_search_treats_query_as_text(site, tab):
    tab.goto(f"{(site / 'search.html').as_uri()}?q=<b>zzyzx</b> (")
    expect(tab.locator("#search-results")).to_have_text("No sections match “<b>zzyzx</b> (”.")


def test_link_opens_folded_table(site, pages, tab):
    path = next(path for path, page in pages.items() if page.select(".result-table > details"))
    tab.goto(path.as_uri())
    tab.evaluate("document.querySelector('.result-table:has(> details)').id = 'folded'")
    expect(tab.locator("#folded td").first).to_be_hidden()
    tab.goto(f"{path.as_uri()}#folded")
    expect(tab.locator("#folded td").first).to_be_in_viewport()


def test_contents_drawer_closes_after_tap(site, tab):
    tab.goto((site / "book" / "cohorts.html").as_uri())
    tab.locator(".secondary-toggle").click()
    tab.locator("dialog[open] a:visible").last.click()
    expect(tab.locator("dialog[open]")).to_have_count(0)
    expect(tab.locator(":target > :is(h2, h3)")).to_be_in_viewport()


def test_downloaded_chapter_runs_outside_the_project(site, tab, tmp_path):
    tab.goto((site / "notebooks" / "01_data.html").as_uri())
    tab.get_by_label("Download this page").click()
    with tab.expect_download() as download:
        tab.locator(".btn-download-source-button").click()
    download.value.save_as(tmp_path / download.value.suggested_filename)
    notebook = nbformat.read(tmp_path / "01_data.ipynb", as_version=4)
    assert notebook == nbformat.read(site / "_sources/notebooks/01_data.ipynb", as_version=4)
    parameters = get_code_cells(notebook)[0]
    parameters.source = parameters.source.replace("n_patients = None", "n_patients = 4000")
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    assert (tmp_path / "_build" / "results" / "data.csv").exists()
