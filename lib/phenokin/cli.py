"""The ``phenokin`` command. Each subcommand imports what it needs, so help is instant."""

import argparse
import sys
from pathlib import Path
from typing import Any

from phenokin.errors import ChapterError, InputError

_SOURCE_HELP = "a directory or zip of records, `synthetic`, `nhanes` or `meps`"
_INTERRUPTED_EXIT_STATUS = 130


def main(arguments: list[str] | None = None) -> int:
    """Run one subcommand and return its exit status."""
    options = _build_parser().parse_args(arguments)
    try:
        return options.command(options) or 0
    except (InputError, ChapterError, OSError) as error:
        print(f"phenokin: {error}", file=sys.stderr)
        return 1
    except MemoryError:
        print("phenokin: out of memory. Use fewer patients or more memory.", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("phenokin: interrupted. Repeat the command to resume.", file=sys.stderr)
        return _INTERRUPTED_EXIT_STATUS


def _run_book_command(options: argparse.Namespace) -> None:
    from phenokin.runs.site.build import build_book, build_stored_book

    overrides = _get_parameter_overrides(options)
    if options.stored and overrides:
        raise InputError("--stored renders the shipped outputs, so it takes no data or profile.")
    if options.stored:
        page = build_stored_book(options.out)
    else:
        page = build_book(overrides, options.out, report_only=options.report_only)
    print(f"Open {page}")


def _run_sweep_command(options: argparse.Namespace) -> int:
    from phenokin.runs.execution.sweep import read_grid, run_sweep

    grid = read_grid(options.settings, options.grid)
    output_directory = options.out or Path("_build") / "sweeps" / options.chapter
    fixed = _get_parameter_overrides(options)
    return 1 if run_sweep(options.chapter, grid, fixed, output_directory, options.scheduler) else 0


def _run_check_command(options: argparse.Namespace) -> None:
    from phenokin.runs.check import print_data_report

    print_data_report(_get_parameter_overrides(options))


def _run_score_command(options: argparse.Namespace) -> None:
    from phenokin.runs.score import write_scores

    write_scores(
        options.model,
        options.data,
        options.out,
        study_path=options.study,
        cohort_path=options.cohort,
        date=options.date,
    )


def _run_neighbors_command(options: argparse.Namespace) -> None:
    from phenokin.runs.neighbors_command import print_neighbors

    print_neighbors(
        options.data,
        options.patient_id,
        n_neighbors=options.n_neighbors,
        outcome=options.outcome,
        horizon_days=options.horizon_days,
        index_path=options.index,
        study_path=options.study,
    )


def _run_synth_command(options: argparse.Namespace) -> None:
    import data_synth

    try:
        system = data_synth.simulate(
            options.patients,
            options.seed,
            incomplete_observation=options.incomplete_observation,
            procedures_and_labs=True,
        )
        system.write(options.directory)
    except ValueError as error:
        raise InputError(str(error)) from None
    print(f"Wrote {len(system.tables['patients']):,} simulated patients to {options.directory}")


def _get_parameter_overrides(options: argparse.Namespace) -> dict[str, Any]:
    """Return the chapter parameters that the command line set."""
    names = ("data", "study", "profile", "n_patients")
    return {name: value for name in names if (value := vars(options).get(name)) is not None}


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="phenokin", description="Phenotypes and patient similarity from health records."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add_command(name: str, command: Any, summary: str) -> argparse.ArgumentParser:
        subparser = commands.add_parser(name, help=summary, description=summary)
        subparser.set_defaults(command=command)
        return subparser

    book = add_command("book", _run_book_command, "execute the chapters and render the book")
    sweep = add_command("sweep", _run_sweep_command, "run one chapter over a grid of parameters")
    check = add_command(
        "check", _run_check_command, "show the rows read and excluded, and which chapters can run"
    )
    score = add_command("score", _run_score_command, "apply a saved model to records")
    neighbors = add_command(
        "neighbors", _run_neighbors_command, "print the patients most like one (patient data)"
    )
    synth = add_command(
        "synth", _run_synth_command, "write the simulated health system as CSV files"
    )

    check.add_argument("data", metavar="SOURCE", help=_SOURCE_HELP)
    for subparser in book, sweep:
        subparser.add_argument(
            "--data", metavar="SOURCE", help=f"{_SOURCE_HELP} (default: synthetic)"
        )
    for subparser in book, sweep, check:
        subparser.add_argument("--study", metavar="FILE", help="cohorts, windows and groupings")
        subparser.add_argument(
            "--profile", choices=["quick", "paper"], help="sizes and repeats (default: quick)"
        )

    book.add_argument(
        "--patients", dest="n_patients", type=int, metavar="N", help="size of the simulation"
    )
    book.add_argument(
        "--out", type=Path, default="_build", metavar="DIR", help="pages go to DIR/html"
    )
    scope = book.add_mutually_exclusive_group()
    scope.add_argument(
        "--report-only", action="store_true", help="build the study report and no other page"
    )
    scope.add_argument(
        "--stored", action="store_true", help="render the shipped outputs; execute nothing"
    )

    sweep.add_argument("chapter", help="a chapter's name, such as auc")
    sweep.add_argument(
        "-p",
        dest="settings",
        action="append",
        default=[],
        metavar="NAME=V1,V2",
        help="the values of a parameter or a study setting, such as window_days=365,730; a list "
        "goes in brackets: filter_widths=[2,3],[3,4,5]",
    )
    sweep.add_argument("--grid", type=Path, metavar="FILE", help="the values, as YAML")
    sweep.add_argument("--out", type=Path, metavar="DIR", help="default: _build/sweeps/CHAPTER")
    sweep.add_argument("--scheduler", metavar="ADDRESS", help="run on this Dask scheduler")

    score.add_argument("model", type=Path, metavar="MODEL", help="a .pkin file")
    score.add_argument("data", metavar="SOURCE", help=_SOURCE_HELP)
    score.add_argument(
        "--out", type=Path, required=True, metavar="FILE", help="a .csv, .xlsx or .parquet file"
    )
    score.add_argument("--study", metavar="FILE", help="its `read` section applies to SOURCE")
    score.add_argument("--cohort", type=Path, metavar="FILE", help="score this saved cohort")
    score.add_argument("--date", help="use only records before this date, such as 2025-01-01")

    neighbors.add_argument("data", metavar="SOURCE", help=_SOURCE_HELP)
    neighbors.add_argument("patient_id", metavar="PATIENT_ID", help="a patient of SOURCE")
    neighbors.add_argument(
        "--neighbors", dest="n_neighbors", type=int, metavar="N", help="how many (default: 20)"
    )
    neighbors.add_argument(
        "--outcome", nargs="+", metavar="CODE", help="codes, `death` or a column of patients"
    )
    neighbors.add_argument(
        "--horizon-days", type=int, default=365, metavar="N", help="follow-up (default: 365)"
    )
    neighbors.add_argument(
        "--index", type=Path, metavar="FILE", help="a saved index; fitted and written if absent"
    )
    neighbors.add_argument("--study", metavar="FILE", help="its `read` section applies to SOURCE")

    synth.add_argument("directory", type=Path, metavar="DIR", help="a new or empty directory")
    synth.add_argument("--patients", type=int, metavar="N", help="default: the papers' size")
    synth.add_argument("--seed", type=int, default=0, metavar="S")
    synth.add_argument(
        "--incomplete-observation",
        action="store_true",
        help="add staggered enrolment, prevalent disease, loss to follow-up and death",
    )
    return parser
