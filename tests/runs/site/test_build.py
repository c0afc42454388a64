import jupytext
import pytest

from phenokin.cli import main
from phenokin.runs.site import build


@pytest.mark.slow
def test_build_only_renders_after_prose_edit_and_fails_on_warning(toy, capsys):
    page = toy.directory / "_build" / "html" / "notebooks" / "01_toy.html"
    assert main(["book", "--patients", "2000"]) == 0
    assert len(toy.pop_started_runs()) == 1

    toy.script.write_text(toy.script.read_text().replace("# # Toy", "# # Toy\n#\n# Fresh words."))
    assert main(["book", "--patients", "2000"]) == 0
    assert "Fresh words." in page.read_text()

    toy.script.write_text(toy.script.read_text().replace("Fresh words.", "[Gone](gone.md)"))
    assert main(["book", "--patients", "2000"]) == 1
    assert "gone.md" in capsys.readouterr().err
    assert "Fresh words." in page.read_text()
    assert toy.pop_started_runs() == []


def test_stored_build_names_notebook_that_is_out_of_sync(toy, capsys):
    jupytext.write(jupytext.read(toy.script), toy.script.with_suffix(".ipynb"))
    toy.script.write_text(toy.script.read_text() + "\n# %%\nadded = 1\n")
    assert main(["book", "--stored"]) == 1
    assert "make notebooks CHAPTERS=toy" in capsys.readouterr().err


@pytest.mark.parametrize("listing", [None, b"", b'["results/to', b"\xff", b"7", b"[7]"])
def test_build_deletes_only_stale_outputs_even_with_corrupt_listing(
    in_process_toy, monkeypatch, listing
):
    monkeypatch.setattr(build, "render_site", lambda *_: None)
    for name in "validate_supports_any_method", "get_unmet_requirement":
        monkeypatch.setattr(f"phenokin.runs.datasets.Inputs.{name}", lambda *_: None)
    script, output_directory = in_process_toy.script, in_process_toy.directory / "out"
    build.build_book({}, output_directory)
    (output_directory / "results" / "notes.txt").write_text("the user's")
    if listing is not None:
        (output_directory / "private" / "runs" / "handed-over.json").write_bytes(listing)
    script.write_text(script.read_text().replace("toy.csv", "new.csv"))
    build.build_book({}, output_directory)
    assert {path.name for path in output_directory.glob("results/*")} == {"new.csv", "notes.txt"}
