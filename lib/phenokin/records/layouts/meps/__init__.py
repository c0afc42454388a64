"""AHRQ's Medical Expenditure Panel Survey: conditions, visits and linked prescription fills."""

from dataclasses import replace

from phenokin.records.io.query_union import concatenate_queries
from phenokin.records.io.table_directory import TableDirectory
from phenokin.records.io.table_reader import TableReader
from phenokin.records.layouts.meps.files import DOWNLOAD_YEAR, download, list_years
from phenokin.records.layouts.meps.yearly_tables import extract_year
from phenokin.records.schema import SourceTables

__all__ = ["download", "extract", "recognises"]


def recognises(directory: TableDirectory) -> bool:
    return bool(list_years(directory))


def extract(reader: TableReader, directory: TableDirectory) -> SourceTables:
    years = list_years(directory) or [DOWNLOAD_YEAR]
    yearly_tables = [extract_year(reader, directory, year) for year in years]
    tables = {
        name: concatenate_queries([tables[name] for tables in yearly_tables if name in tables])
        for name in dict.fromkeys(name for tables in yearly_tables for name in tables)
    }
    tables["patients"] = replace(
        tables["patients"],
        sql=f"""SELECT patient_id, min(sex) AS sex, min(birth_year) AS birth_year, min(race) AS race
        FROM {tables["patients"]} GROUP BY patient_id""",
    )
    return SourceTables("MEPS", tables, diagnosis_grouping="category")
