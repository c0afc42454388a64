"""Index the patient ids of all tables. Ids are text, so 007 is not 7."""

import numpy as np
import pandas as pd

from phenokin.errors import InputError
from phenokin.records.ingest.numeric_codes import validate_not_rounded
from phenokin.records.schema import IdZeros


def _strip_leading_zeros(ids: pd.Series) -> pd.Series:
    return ids.str.replace(r"^0+(\d+)$", r"\1", regex=True)


def encode_patient_ids(
    tables: list[tuple[str, pd.Series]], id_zeros: IdZeros
) -> tuple[pd.Index, list[np.ndarray]]:
    """Return the sorted ids, and for each (origin, ids) its indices into them; -1 if missing."""
    normalized = []
    for origin, ids in tables:
        validate_not_rounded(
            ids[ids.str.contains("+", regex=False)].tolist(), f"{origin}, column patient_id"
        )
        normalized.append((origin, _strip_leading_zeros(ids) if id_zeros == "ignore" else ids))
    if id_zeros == "refuse":
        _validate_zero_padding(normalized)
    indices, distinct = pd.factorize(pd.concat([ids for _, ids in normalized]))
    # Shorter ids first, so that 9 comes before 10.
    keys = pd.DataFrame({"length": distinct.str.len(), "id": distinct})
    order = keys.sort_values(["length", "id"]).index.to_numpy()
    ranks = np.append(np.argsort(order), -1).astype(np.int32)[indices]
    ends = np.cumsum([len(ids) for _, ids in normalized])
    return distinct[order].rename("patient_id"), np.split(ranks, ends[:-1])


def _validate_zero_padding(tables: list[tuple[str, pd.Series]]) -> None:
    """Reject ids that differ only in leading zeros, unless one table has them all."""
    if not any(ids.str.match(r"0\d+$").any() for _, ids in tables):
        return
    spellings = pd.concat(
        pd.DataFrame({"id": ids.dropna().unique(), "table": index})
        for index, (_, ids) in enumerate(tables)
    )
    spellings["number"] = _strip_leading_zeros(spellings["id"])
    distinct_numbers = spellings.drop_duplicates("id")["number"]
    clashes = distinct_numbers[distinct_numbers.duplicated()]
    for _, rows in spellings[spellings["number"].isin(clashes)].groupby("number"):
        # A table with every spelling shows that they are different patients.
        if rows["table"].value_counts().max() < rows["id"].nunique():
            rows = rows.drop_duplicates("id")
            (first_id, first, _), (second_id, second, _) = rows.to_numpy()[[0, -1]]
            raise InputError(
                f"{tables[first][0]} has patient {first_id!r} and {tables[second][0]} has "
                f"{second_id!r}. Set `read: id_zeros` to 'ignore' if they are one patient, or to "
                "'keep' if they are two."
            )
