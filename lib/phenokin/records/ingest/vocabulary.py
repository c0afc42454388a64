"""Build the vocabularies: the distinct values of the code columns, with systems and names."""

from collections import Counter, defaultdict
from collections.abc import Callable
from unicodedata import normalize

import numpy as np
import pandas as pd
import pyarrow as pa

from phenokin.errors import InputError
from phenokin.records.ingest import code_names as naming
from phenokin.records.ingest import numeric_codes, verbatim_codes
from phenokin.records.ingest.cleaning import EventTable
from phenokin.records.schema import CodeColumn, ReadOptions
from phenokin.records.terminology import codes, icd

type CodeSource = tuple[EventTable, CodeColumn]
# A sorted vocabulary, and for each source the index into it of each key that has a code.
type EncodedVocabulary = tuple[pd.DataFrame, list[pd.Series]]


def encode_vocabularies(
    tables: list[EventTable], code_names: pd.DataFrame, options: ReadOptions, infer_icd: bool
) -> tuple[dict[str, pd.DataFrame], dict[str, dict[str, pd.Series]]]:
    """Return each vocabulary by name, and each code column's `code_indices` by table and name."""
    sources = [(table, column) for table in tables for column in table.spec.code_columns]
    row_names = [
        naming.extract_row_names(table, column)
        for table, column in sources
        if column.name_column in table.values
    ]
    code_names = pd.concat([naming.normalize_kinds(code_names), *row_names], ignore_index=True)
    drug_columns = [
        table.values[column.name] for table, column in sources if column.vocabulary == "drug"
    ]
    drugs = {normalize_drug_name(drug) for column in drug_columns for drug in column.dropna()}
    encoders: dict[str, Callable[[list[CodeSource]], EncodedVocabulary]] = {
        "diagnosis": lambda group: _encode_diagnoses(group, code_names, drugs, options, infer_icd),
        "drug": lambda group: _encode_drugs(group, code_names),
    }
    vocabularies = {}
    indices: dict[str, dict[str, pd.Series]] = defaultdict(dict)
    for name in dict.fromkeys(column.vocabulary for _, column in sources):
        group = [(table, column) for table, column in sources if column.vocabulary == name]
        vocabularies[name], group_indices = (
            encoders[name](group)
            if name in encoders
            else _encode_verbatim(group, code_names, options)
        )
        for (table, column), code_indices in zip(group, group_indices, strict=True):
            indices[table.spec.name][column.name] = code_indices
    return vocabularies, indices


def map_rows_to_codes(
    table: EventTable, batch: pa.Table, column: CodeColumn, code_indices: pd.Series
) -> np.ndarray:
    """Return each row's index into the vocabulary, or -1, from `encode_vocabularies`' result."""
    keys = table.compute_keys(batch, _list_key_columns(column))
    return np.append(code_indices, -1).astype(np.int32)[code_indices.index.get_indexer(keys)]


def normalize_drug_name(drug: str) -> str:
    """Return the same text for `Aspirin`, `ASPIRIN` and `aspirin `."""
    return " ".join(normalize("NFKC", drug).split()).casefold()


def clean_code_columns(
    entries: pd.DataFrame, is_numeric: bool, options: ReadOptions, location: str
) -> pd.DataFrame:
    """Normalize the column `system` (empty if unstated), and check `code` for lost zeros."""
    systems = entries["system"].fillna("").map(codes.normalize_system_name).astype(str)
    if options.code_system not in (None, "icd"):
        systems = systems.replace("", options.code_system)
    texts = entries["code"].copy()
    numeric_codes.validate_not_rounded(texts.tolist(), location)
    for system in ("icd9", ""):
        distinct_texts = texts[systems == system].unique().tolist()
        is_known_icd = system == "icd9" or options.code_system == "icd"
        restored = numeric_codes.restore_numeric_codes(
            distinct_texts, is_numeric, is_known_icd, options.numeric_codes, location
        )
        if restored != distinct_texts:
            replacements = dict(zip(distinct_texts, restored, strict=True))
            texts = texts.mask(systems == system, texts.map(replacements))
    return entries.assign(system=systems, code=texts)


def index_code_ancestors(
    code_table: pd.DataFrame, rows: list[tuple[str, str, str, bool]]
) -> pd.DataFrame:
    """Return the columns code (a row of `code_table`), ancestor and is_standard."""
    pairs = zip(code_table["system"], code_table["code"], strict=True)
    indices = {pair: index for index, pair in enumerate(pairs)}
    links = set()
    for vocabulary_id, text, ancestor, is_standard in rows:
        system = codes.normalize_system_name(vocabulary_id)
        if (index := indices.get((system, codes.normalize_code(system, text)))) is not None:
            links.add((index, ancestor, is_standard))
    types = {"code": int, "ancestor": str, "is_standard": bool}
    return pd.DataFrame(sorted(links), columns=list(types)).astype(types)


def index_icd_proxies(code_table: pd.DataFrame, rows: list[tuple[str, str, str]]) -> pd.DataFrame:
    """Return one ICD system and code for each SNOMED row of `code_table` that `rows` has."""
    snomed_codes = code_table["code"][code_table["system"] == codes.SNOMED]
    indices = dict(zip(snomed_codes, snomed_codes.index, strict=True))
    candidates = defaultdict(set)
    for snomed_code, vocabulary_id, text in rows:
        if snomed_code in indices:
            system = codes.normalize_system_name(vocabulary_id)
            candidates[indices[snomed_code]].add((system, codes.normalize_code(system, text)))
    proxies = {index: _choose_icd_proxy(pairs) for index, pairs in sorted(candidates.items())}
    index = pd.Index(proxies, dtype=int)
    return pd.DataFrame(proxies.values(), index, ["system", "code"], dtype=str)


def _choose_icd_proxy(pairs: set[tuple[str, str]]) -> tuple[str, str]:
    """Return the least specific code of the most frequent CCS group, in ICD-10 if possible."""
    groups = {pair: icd.get_ccs_group(*pair) for pair in pairs}
    counts = Counter(filter(None, groups.values()))

    def rank_code(pair: tuple[str, str]) -> tuple[int, bool, int, str]:
        system, code = pair
        # ICD lists the unspecified code last in its category.
        return counts[groups[pair] or ""], system == "icd10", -len(code), code

    return max(pairs, key=rank_code)


def _list_key_columns(column: CodeColumn) -> list[str]:
    return ["system", column.name] if column.has_system else [column.name]


def _count_codes(table: EventTable, column: CodeColumn) -> pd.DataFrame:
    """Return the distinct system (if any), code and rows, by `TextTable.compute_keys`."""
    entries = table.count_distinct_rows(_list_key_columns(column))
    return entries.rename(columns={column.name: "code"}).dropna(subset="code")


def _rank_codes(entries: pd.DataFrame, source_count: int) -> list[pd.Series]:
    """Return each entry's rank by system and code. `entries` is indexed by source and key."""
    ranks, sources = entries.groupby(["system", "code"]).ngroup(), entries.index.get_level_values(0)
    return [ranks[sources == index].droplevel(0) for index in range(source_count)]


def _encode_verbatim(
    sources: list[CodeSource], code_names: pd.DataFrame, options: ReadOptions
) -> EncodedVocabulary:
    """Encode codes that have no terminology here: system, code, rows and name."""
    frames = []
    for table, column in sources:
        entries = _count_codes(table, column)
        location = table.describe_column(column.name)
        numeric_codes.validate_not_rounded(entries["code"].tolist(), location)
        frames.append(verbatim_codes.normalize_entries(entries))
        if column.name in table.query.numeric_columns and options.numeric_codes != "keep":
            verbatim_codes.validate_not_numeric(frames[-1], location)
    entries = pd.concat(frames, keys=range(len(frames)))
    vocabulary = entries.groupby(["system", "code"], as_index=False)["rows"].sum()

    rows = naming.select_names(code_names, sources[0][1].vocabulary)
    # A row with no system applies to its code in every system.
    unstated = rows[rows["system"].isna()].drop(columns="system")
    unstated = unstated.merge(vocabulary[["system"]].drop_duplicates(), how="cross")
    names: dict[tuple[str, str], str] = {}
    for frame in (unstated, rows):
        frame = verbatim_codes.normalize_entries(frame).sort_values("name", ascending=False)
        triples = frame[["system", "code", "name"]].to_numpy()
        names |= {(system, code): name for system, code, name in triples}
    pairs = zip(vocabulary["system"], vocabulary["code"], strict=True)
    vocabulary["name"] = pd.Series(map(names.get, pairs), dtype=str)
    return vocabulary, _rank_codes(entries, len(sources))


def _encode_diagnoses(
    sources: list[CodeSource],
    code_names: pd.DataFrame,
    drugs: set[str],
    options: ReadOptions,
    infer_icd: bool,
) -> EncodedVocabulary:
    """Encode diagnosis codes: system, code, rows, inferred, key and name."""
    frames = []
    for table, column in sources:
        entries = _count_codes(table, column)
        if not infer_icd and options.code_system is None:
            entries["system"] = entries["system"].fillna(codes.LOCAL)
        is_numeric = column.name in table.query.numeric_columns
        location = table.describe_column(column.name)
        frames.append(clean_code_columns(entries, is_numeric, options, location))
    entries = pd.concat(frames, keys=range(len(frames)))
    entries = _resolve_code_systems(entries, options.code_system == "icd")
    vocabulary = entries.groupby(["system", "code"], as_index=False).agg(
        rows=("rows", "sum"), inferred=("inferred", "any")
    )
    pairs = list(zip(vocabulary["system"], vocabulary["code"], strict=True))
    vocabulary["key"] = pd.Series([codes.make_code_key(*pair) for pair in pairs], dtype=str)
    vocabulary["name"] = pd.Series(_look_up_code_names(pairs, code_names, drugs), dtype="string")
    return vocabulary, _rank_codes(entries, len(sources))


def _resolve_code_systems(entries: pd.DataFrame, is_known_icd: bool) -> pd.DataFrame:
    """Fill in each unstated system, normalize the codes, and add the column `inferred`."""
    systems, texts = entries["system"].tolist(), entries["code"].tolist()
    # Orders often lack the system that the same code has among the diagnoses.
    stated_systems: dict[str, set[str]] = {}
    for system, text in zip(systems, texts, strict=True):
        if system:
            stated_systems.setdefault(codes.normalize_code(system, text), set()).add(system)
    for index, text in enumerate(texts):
        if not systems[index]:
            candidates = stated_systems.get(codes.normalize_code("", text), set())
            systems[index] = min(candidates) if len(candidates) == 1 else ""
    pairs = list(zip(systems, texts, strict=True))
    unstated = sorted({text for system, text in pairs if not system})
    inferred = {}
    if is_known_icd or codes.is_mostly_icd(unstated):
        inferred = dict(
            zip(unstated, codes.infer_icd_versions(unstated, set(systems)), strict=True)
        )
    resolved = [system or inferred.get(text, codes.LOCAL) for system, text in pairs]
    is_inferred = [
        not stated and system != codes.LOCAL
        for stated, system in zip(systems, resolved, strict=True)
    ]
    return entries.assign(
        system=pd.array(resolved, dtype=str),
        code=pd.array(list(map(codes.normalize_code, resolved, texts, strict=True)), dtype=str),
        inferred=np.array(is_inferred, bool),
    )


def _look_up_code_names(
    pairs: list[tuple[str, str]], code_names: pd.DataFrame, drugs: set[str]
) -> list[str | None]:
    """Return the name of each (system, code): from `code_names`, or else from the ICD tables.

    A row with neither kind nor system may name a drug or a procedure. Where its code could be one,
    it does not replace an official name. `drugs` has the normalized drugs of the records.
    """
    rows = naming.select_names(naming.infer_kinds_from_systems(code_names), "diagnosis")
    is_drug = rows["kind"].isna() & rows["code"].map(normalize_drug_name).isin(drugs)
    is_number = rows["code"].str.fullmatch(r"\d+") & rows["kind"].isna()
    is_procedure = rows["code"].str.fullmatch(r"\d\d\.\d+")  # 38.93 is not diagnosis 389.3.
    rows = rows.assign(is_doubtful=is_drug | is_procedure | (is_number & is_drug.any()))
    rows = rows.sort_values("name", ascending=False)[["code", "name", "system", "is_doubtful"]]
    names: dict[tuple[str, str], str] = {}
    doubtful_names: dict[tuple[str, str], str] = {}
    for text, name, system, is_doubtful in rows.to_numpy():
        system = "" if pd.isna(system) else codes.normalize_system_name(system)
        (doubtful_names if is_doubtful else names)[system, codes.normalize_code(system, text)] = (
            name
        )

    def get_name(system: str, code: str) -> str | None:
        if name := names.get((system, code)) or names.get(("", code)):
            return name
        if system in icd.VERSIONS:
            return icd.get_code_name(system, code)
        name = doubtful_names.get((system, code)) or doubtful_names.get(("", code))
        if name and normalize_drug_name(code) in drugs:
            raise InputError(
                f"code_names names {code!r}, which is both a diagnosis and a drug. Add a column "
                "kind, with 'diagnosis' or 'drug' in each row."
            )
        return name

    return [get_name(*pair) for pair in pairs]


def _encode_drugs(sources: list[CodeSource], code_names: pd.DataFrame) -> EncodedVocabulary:
    """Encode drugs, each in its most frequent spelling: drug, rows and name."""
    frames = []
    for table, column in sources:
        frame = _count_codes(table, column).rename(columns={"code": "drug"})
        location = table.describe_column(column.name)
        numeric_codes.validate_not_rounded(frame["drug"].tolist(), location)
        frames.append(frame)
    spellings = pd.concat(frames).groupby("drug")["rows"].sum().reset_index()
    spellings["normalized"] = spellings["drug"].map(normalize_drug_name)
    drugs = (
        spellings.sort_values(["rows", "drug"], ascending=[False, True])
        .groupby("normalized")
        .agg(drug=("drug", "first"), rows=("rows", "sum"))
    )
    drug_names = naming.select_names(naming.infer_kinds_from_systems(code_names), "drug")
    names = drug_names.groupby(drug_names["code"].map(normalize_drug_name))["name"].min()
    # A drug given as text is its own name; one given as a number is not.
    is_text = drugs["drug"].str.contains(r"[^\d\s.-]")
    drugs["name"] = names.reindex(drugs.index).fillna(drugs["drug"].where(is_text))
    code_indices = [
        pd.Series(drugs.index.get_indexer(frame["drug"].map(normalize_drug_name)), frame.index)
        for frame in frames
    ]
    return drugs.reset_index(drop=True), code_indices
