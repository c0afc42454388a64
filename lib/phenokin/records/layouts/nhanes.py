"""NHANES, 2013 to March 2020: prescriptions with their reasons, and self-reported heart failure."""

from pathlib import Path

import pandas as pd

from phenokin.errors import InputError
from phenokin.records.io.download import download_files
from phenokin.records.io.table_directory import TableDirectory
from phenokin.records.io.table_reader import READ_ERRORS, TableReader
from phenokin.records.schema import SourceTables, TableQuery
from phenokin.records.terminology.codes import PREVENTION
from phenokin.records.terminology.drugs import select_main_categories

URL_TEMPLATE = "https://wwwn.cdc.gov/Nchs/Data/Nhanes/Public/{year}/DataFiles/{name}.xpt"
# Each survey's year in the URL, and the template of its file names.
CYCLES = {2013: "{}_H", 2015: "{}_I", 2017: "P_{}"}
_ACRONYM_PATTERN = r"(?i)\b(ace|abl|bcr|cd20|cdk|cns|egfr|gi|her2|ii|vegfr?|vmat2)\b"
SHA256 = {
    "DEMO_H": "f8f0cbb3085a323d4cde22349b164878fea1e64dbc404e65b5815c7816b547d7",
    "DEMO_I": "c9297c6c37ae8f78f29be9568fa2a03cf3b112616a39afee04030fc775a66a0d",
    "MCQ_H": "5c83210e6e1fe929282621322ed0f94d95cdb0a37ccaff36f703ab0b2e7b9dc6",
    "MCQ_I": "8b2bd62f5bcd5820d6aac380e4bad233d22ecab42fcf4a3a9a023ffc6b9f4002",
    "P_DEMO": "2e46c6c26bf77cd8989f64011ace12cbf42c0f3e03414eb59acc5328c8f87913",
    "P_MCQ": "1de8e4e184ed375fddc053dbb5b82db13ee55e4d4d0ae12da9e407537230125c",
    "P_RXQ_RX": "0ee30345ccfee5ce0ff55e51fca4dec7389d3a8e985c59485d13400e9ec2ee2e",
    "RXQ_DRUG": "a872fb3c7ce589971e603a6266bbd07f09e15d11bab2e3f574c56529081e4bbe",
    "RXQ_RX_H": "ca9801043c20b2074e20baf73130e1ce25c4115f2270649997f6c2ef936b23b6",
    "RXQ_RX_I": "a148b3c38e6823f3750b5835385a85ac1d65aeeefd8d8b351ba8ad9c9f6095aa",
}


def download() -> Path:
    """Fetch the files that the user's cache lacks, and return their directory."""
    years = {
        template.format(table): year
        for year, template in CYCLES.items()
        for table in ("RXQ_RX", "MCQ", "DEMO")
    }
    urls = {
        f"{name}.xpt": URL_TEMPLATE.format(year=years.get(name, 1988), name=name) for name in SHA256
    }
    digests = {f"{name}.xpt": digest for name, digest in SHA256.items()}
    return download_files("nhanes", urls, "CDC", digests=digests)


def recognises(directory: TableDirectory) -> bool:
    return any(template.format("RXQ_RX") in directory for template in CYCLES.values())


def _read_transport_files(
    reader: TableReader, directory: TableDirectory, names: list[str], columns: list[str]
) -> pd.DataFrame:
    frames = []
    for path in map(directory.get_file, names):
        try:
            frame = pd.read_sas(path, format="xport", encoding="cp1252")
            frames.append(frame[columns])
        except (*READ_ERRORS, ValueError, KeyError) as error:
            raise InputError(
                f"{path} cannot be read as NHANES's SAS transport file: {error}"
            ) from None
        reader.usage.add(path, list(frame), columns)
    return pd.concat(frames, ignore_index=True)


def _read_drugs(reader: TableReader, directory: TableDirectory) -> pd.DataFrame:
    """Return the drugs that have a class, by RXDDRGID, with the class of their main use."""
    class_columns = [f"RXDDCN{number}B" for number in (1, 2, 3, 4)]
    columns = ["RXDDRGID", "RXDDRUG", *class_columns]
    drugs = _read_transport_files(reader, directory, ["RXQ_DRUG"], columns)
    drugs["main_class"] = select_main_categories(drugs["RXDDRUG"], drugs[class_columns])
    return drugs[drugs["main_class"] != ""].set_index("RXDDRGID")


def extract(reader: TableReader, directory: TableDirectory) -> SourceTables:
    drugs = _read_drugs(reader, directory)
    orders = _read_orders(reader, directory, drugs)
    kept_orders = orders[orders["skip"].isna()]

    patients = _read_survey_table(reader, directory, "DEMO", ["RIAGENDR", "RIDAGEYR"])
    patients = patients.merge(_read_survey_table(reader, directory, "MCQ", ["MCQ160B"]), how="left")
    patients["sex"] = patients["RIAGENDR"].map({1: "M", 2: "F"})
    # pandas reads the transport format's zero as 5.4e-79.
    patients["age"] = patients["RIDAGEYR"].round().astype("Int64")
    patients["label"] = patients["MCQ160B"].map({1: "1", 2: "0"})
    has_order = patients["patient_id"].isin(kept_orders["patient_id"].unique())
    patients["skip"] = has_order.map({False: "no prescription with a reason and a class"})

    names = kept_orders.value_counts(["system", "diagnosis", "name"]).reset_index()
    names = names.drop_duplicates(["system", "diagnosis"]).rename(columns={"diagnosis": "code"})
    drugs = drugs[drugs.index.isin(kept_orders["RXDDRGID"])]
    classes = drugs["main_class"].str.capitalize()
    classes = classes.str.replace(_ACRONYM_PATTERN, lambda match: match[0].upper(), regex=True)
    groups = pd.DataFrame({"kind": "drug", "code": drugs["RXDDRUG"], "group": classes})

    def open_frame(frame: pd.DataFrame, columns: str) -> TableQuery:
        return TableQuery(reader.open_table(frame, columns).sql, str(directory.path))

    tables = {
        "medications": open_frame(orders, "patient_id drug diagnosis system skip"),
        "patients": open_frame(patients, "patient_id sex age label skip"),
        "code_names": open_frame(names, "code name system"),
        "groups": open_frame(groups, "kind code group"),
    }
    return SourceTables(
        "NHANES", tables, has_dates=False, diagnosis_grouping="category", label_codes=("icd10:I50",)
    )


def _read_survey_table(
    reader: TableReader, directory: TableDirectory, name: str, columns: list[str]
) -> pd.DataFrame:
    """Read patient_id and `columns` of one table, from every cycle that has prescriptions."""
    templates = [template for template in CYCLES.values() if template.format("RXQ_RX") in directory]
    file_names = [template.format(name) for template in templates or ["{}_H"]]
    frame = _read_transport_files(reader, directory, file_names, ["SEQN", *columns])
    return frame.assign(patient_id=frame.pop("SEQN").astype(int).astype(str))


def _read_orders(
    reader: TableReader, directory: TableDirectory, drugs: pd.DataFrame
) -> pd.DataFrame:
    """Return one row for each prescription's first reason, and for each further nonblank one."""
    reason_columns = [f"RXDRS{letter}{number}" for letter in "CD" for number in (1, 2, 3)]
    answers = _read_survey_table(reader, directory, "RXQ_RX", ["RXDDRGID", *reason_columns])
    orders = pd.concat(
        [
            answers.assign(reason=answers[f"RXDRSC{number}"], name=answers[f"RXDRSD{number}"])[
                (answers[f"RXDRSC{number}"] != "") | (number == 1)
            ]
            for number in (1, 2, 3)
        ],
        ignore_index=True,
    )
    orders["drug"] = orders["RXDDRGID"].map(drugs["RXDDRUG"])
    is_prevention = orders["reason"].str.endswith("P")
    orders["system"] = is_prevention.map({True: PREVENTION, False: "icd10"})
    orders["diagnosis"] = orders["reason"].str.removesuffix("P")
    orders["skip"] = pd.Series(pd.NA, orders.index, "string").case_when(
        [
            (orders["RXDDRGID"] == "", "no prescription, or none that was identified"),
            (orders["reason"].isin(["", "55555", "77777", "99999"]), "no reason for use"),
            (orders["drug"].isna(), "drug with no class"),
        ]
    )
    return orders
