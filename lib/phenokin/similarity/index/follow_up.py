"""What happened to the indexed patients, and for how long each was observed."""

from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import pandas as pd
import pyarrow as pa

from phenokin.records import Records
from phenokin.records.cohorts.observation_periods import ObservationPeriods
from phenokin.records.cohorts.outcomes import find_unmatched_codes, resolve_outcome
from phenokin.records.event_queries import query_by_patient
from phenokin.records.io.date_parsing import MISSING_DAY, to_days
from phenokin.similarity.index.timelines import pack_keys

NEVER = np.iinfo(np.int32).max  # the onset day of a patient without the outcome


@dataclass(eq=False, repr=False)
class FollowUp:
    """The whole record's first occurrences, whatever window or grouping the features have.

    The columns named patient are rows of `patients`.

    Attributes
    ----------
    patients : DataFrame
        The columns death_day (`NEVER` if none); extract_end, the last day of the extract; and
        has_periods, false where observation is only the span of the record.
    periods : DataFrame
        The columns patient, start and end of disjoint observation periods, sorted.
    onsets : DataFrame
        The columns patient, code (a row of `codes`) and day.
    codes, code_ancestors : DataFrame
        As in `Records`.
    """

    patients: pd.DataFrame
    periods: pd.DataFrame
    onsets: pd.DataFrame
    codes: pd.DataFrame
    code_ancestors: pd.DataFrame

    @classmethod
    def from_records(cls, records: Records, patient_ids: pd.Index) -> FollowUp:
        """Return the follow-up of `patient_ids`, in their order."""
        patient_rows = records.patient_ids.get_indexer(patient_ids)
        onsets = query_by_patient(
            records,
            """SELECT patient, code, min(day) AS day FROM coded_events WHERE code >= 0
            GROUP BY ALL ORDER BY ALL""",
            members=pa.table({"patient": patient_rows}),
        )
        observation = ObservationPeriods.from_records(records)
        starts, ends = observation.period_starts[1:], observation.period_ends[1:]
        owners = (starts + 2**31) >> 32
        periods = pd.DataFrame(
            {"patient": owners, "start": starts - (owners << 32), "end": ends - (owners << 32)}
        )
        death_days = np.full(records.n_patients, MISSING_DAY)
        if "death_date" in records.patients:
            death_days = to_days(records.patients["death_date"])
        patients = pd.DataFrame(
            {
                "death_day": np.where(death_days == MISSING_DAY, NEVER, death_days),
                "extract_end": periods["end"].to_numpy().max(initial=MISSING_DAY),
                "has_periods": records.period_rows is not None,
            }
        )
        codes = records.codes[["system", "code"]]
        follow_up = cls(patients, periods, onsets, codes, records.code_ancestors)
        return follow_up.select_patients(patient_rows)

    def select_patients(self, rows: np.ndarray) -> FollowUp:
        """Keep the patients at `rows`, in that order."""
        selection = pd.DataFrame({"row": rows, "patient": np.arange(len(rows), dtype=np.int32)})

        def select_rows(table: pd.DataFrame) -> pd.DataFrame:
            selected = selection.merge(table.rename(columns={"patient": "row"}), on="row")
            return selected.drop(columns="row").astype(np.int32)

        return replace(
            self,
            patients=self.patients.iloc[rows].reset_index(drop=True),
            periods=select_rows(self.periods),
            onsets=select_rows(self.onsets),
        )

    def concatenate(self, other: FollowUp) -> FollowUp:
        """Append the patients of `other`, which has its own table of codes."""
        codes = pd.concat([self.codes, other.codes]).drop_duplicates(ignore_index=True)
        code_rows = pd.MultiIndex.from_frame(codes).get_indexer(
            pd.MultiIndex.from_frame(other.codes)
        )

        def append_table(name: str) -> pd.DataFrame:
            table = getattr(other, name).copy()
            if "patient" in table:
                table["patient"] += len(self.patients)
            if "code" in table:
                table["code"] = code_rows.astype(np.int32)[table["code"].to_numpy(int)]
            return pd.concat([getattr(self, name), table], ignore_index=True)

        patients, periods, onsets = map(append_table, ("patients", "periods", "onsets"))
        ancestors = append_table("code_ancestors").drop_duplicates(ignore_index=True)
        return FollowUp(patients, periods, onsets, codes, ancestors)

    def find_unmatched_codes(self, codes: list[str]) -> list[str]:
        return find_unmatched_codes(cast(Records, self), codes)

    def find_onset_days(self, codes: list[str]) -> tuple[np.ndarray, np.ndarray]:
        """Return each patient's first day with a defining code, and with a revealing one."""
        first_days = np.full((2, len(self.patients)), NEVER, np.int32)
        # `resolve_outcome` reads only `codes` and `code_ancestors`.
        masks = resolve_outcome(cast(Records, self), codes)
        for days, is_selected in zip(first_days, masks, strict=True):
            onsets = self.onsets[is_selected[self.onsets["code"]]]
            np.minimum.at(days, onsets["patient"].to_numpy(), onsets["day"].to_numpy())
        return first_days[0], first_days[1]

    def count_observed_days(self, patients: np.ndarray, days: np.ndarray) -> np.ndarray:
        """Return the days of continuous observation from each day on; 0 if it is not observed."""
        owners, starts, ends = self.periods[["patient", "start", "end"]].to_numpy().T
        keys = pack_keys(patients, days)
        period_indices = np.searchsorted(pack_keys(owners, starts), keys, "right")
        end_keys = np.append(-1, pack_keys(owners, ends))[period_indices]
        return np.maximum(end_keys - keys + 1, 0)
