"""``phenokin score``: write a saved model's scores of the patients in a source."""

from pathlib import Path

import pandas as pd

from phenokin import storage
from phenokin._utils.atomic_write import replace_path_atomically
from phenokin.errors import InputError
from phenokin.records import Cohort, read
from phenokin.report.spreadsheet import write_csv, write_workbook
from phenokin.runs.study import read_study
from phenokin.scoring import score_patients

MAX_WORKBOOK_ROWS = 1_048_575  # Excel's limit, less the header.
_WRITERS = {
    ".csv": write_csv,
    ".xlsx": lambda table, path: write_workbook({"scores": table}, path),
    ".parquet": lambda table, path: table.to_parquet(path, index=False),
}


def write_scores(
    model_path: Path,
    source: str,
    output_path: Path,
    *,
    study_path: str | None = None,
    cohort_path: Path | None = None,
    date: str | None = None,
) -> pd.DataFrame:
    """Score ``source``, write a file that only its owner can read, and return the scores.

    Of the study file, only the section ``read`` applies: the model holds the other settings.
    """
    suffix = output_path.suffix.lower()
    if suffix not in _WRITERS or output_path.is_dir():
        raise InputError(
            f"--out must be a file ending in {', '.join(_WRITERS)}, not {output_path}."
        )
    # The scores would replace a table of the extract, or be read as one later.
    if output_path.resolve().is_relative_to(Path(source).expanduser().resolve()):
        raise InputError(f"--out {output_path} is inside the source. Choose another directory.")
    model = storage.load(model_path)
    cohort = None if cohort_path is None else storage.load(cohort_path)
    if not isinstance(cohort, Cohort | None):
        raise InputError(f"--cohort {cohort_path} holds a {type(cohort).__name__}, not a cohort.")
    records = read(source, **read_study(study_path)["read"])
    scores = score_patients(model, records, cohort, date=date)
    if suffix == ".xlsx" and len(scores) > MAX_WORKBOOK_ROWS:
        raise InputError(f"A workbook cannot hold {len(scores):,} rows. Use .csv or .parquet.")
    with replace_path_atomically(output_path) as temporary_path:
        _WRITERS[suffix](scores.reset_index(), temporary_path)
        temporary_path.chmod(0o600)
    print(
        f"Wrote the scores of {len(scores):,} of {records.n_patients:,} patients to {output_path}"
    )
    if empty_count := (~scores.get("has_records", pd.Series(dtype=bool))).sum():
        print(f"{empty_count:,} of them have nothing counted; see the column has_records.")
    return scores
