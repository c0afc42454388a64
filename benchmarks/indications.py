"""The hidden-link test: hide each order's diagnosis, infer it, and compare with the truth.

    PHENOKIN_DATA=public python -m benchmarks.indications [PART ...]

The parts are mass, hitf, calibration, time, found and eicu. Only the last two fit Limestone.
"""

import argparse
import os
import time
from collections.abc import Iterator
from copy import copy
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

import data_synth
import phenokin as pk
from benchmarks import indications_rivals as rivals
from benchmarks.harness import PATIENT_COUNTS, SIMULATION_SEED, store_results
from phenokin.phenotyping import compare
from phenokin.phenotyping.tensors.alignment import align_tensor
from phenokin.records.event_rows import EventRows
from phenokin.report.masking import Mask
from phenokin.report.phenotypes import select_reportable_entries

type Rows = Iterator[dict[str, Any]]

MEPS, NHANES, SYNTHEA, SIMULATION = "MEPS 2018", "NHANES", "Synthea", "Simulation"
SURVEYS = MEPS, NHANES
DIRECTORIES = {MEPS: "meps-2018", NHANES: "nhanes", SYNTHEA: "synthea-500", "eICU": "eicu-demo"}
OPTIONS: dict[str, dict[str, Any]] = {MEPS: {"group_diagnoses": None, "group_drugs": None}}
SAME_VISIT, UNTUNED, INFERRED = "Same visit", "Untuned EM", "IndicationModel"
HITF_SAMPLE_SIZE, HITF_RANKS = 2000, (100, 200, 400)
CELL = ["patient_id", "diagnosis", "medication"]


@cache
def simulate(size: str) -> data_synth.HealthSystem:
    return data_synth.simulate(PATIENT_COUNTS[size], seed=SIMULATION_SEED)


@cache
def load_records(name: str) -> pk.Records:
    """Return a data set's linked orders, with a table of diagnoses."""
    if name == SIMULATION:
        return pk.Records(**simulate("small").tables)
    records = pk.read(Path(os.environ["PHENOKIN_DATA"], DIRECTORIES[name]))
    orders = records.order_rows.read_patients().to_pandas().query("code >= 0")
    if not records.n_diagnoses:
        diagnoses = orders.assign(setting=0).drop_duplicates(["patient", "code"])
        records = replace_rows(records, "diagnosis_rows", diagnoses)
    return replace_rows(records, "order_rows", orders)


def replace_rows(records: pk.Records, table: str, rows: pd.DataFrame) -> pk.Records:
    """Return the records with other encoded rows, and the same vocabularies and groups."""
    result = copy(records)
    schema = getattr(records, table).schema
    encoded = pa.Table.from_pandas(rows, schema, preserve_index=False)
    setattr(result, table, EventRows([encoded], records.tables.patient_batches))
    return result


def count(name: str, records: pk.Records | None = None, **options: Any) -> pk.CountTensor:
    return pk.count_tensor(records or load_records(name), **OPTIONS.get(name, {}), **options)


def compute_marginals(name: str) -> tuple[sparse.csr_array, sparse.csr_array, dict[str, Any]]:
    """Return people by diagnoses, people by drugs, and the labels of their tensor."""
    pairs = count(name, pairing="same-visit")
    orders = align_tensor(count(name), pairs.axes)[0].marginal("medication")
    diagnoses = (pairs.marginal("diagnosis") > 0).astype(float)
    return diagnoses, orders, {"patient_ids": pairs.patient_ids, "axes": pairs.axes}


def build_tensors(name: str) -> dict[str, pk.CountTensor]:
    """Return the tensor of each main method, with the links hidden."""
    tensors = {SAME_VISIT: count(name, pairing="same-visit")}
    if name in SURVEYS:
        diagnoses, orders, labels = compute_marginals(name)
        scorer = rivals.fit_untuned_em(diagnoses, orders)
        for method, ratio in (UNTUNED, 0), (f"{UNTUNED}, pruned", pk.IndicationModel().min_ratio):
            counts = rivals.split_orders(diagnoses, orders, scorer, ratio)
            tensors[method] = pk.CountTensor(counts, **labels)
    return tensors | {INFERRED: count(name, pairing="inferred")}


def join_truth(tensor: pk.CountTensor, linked: pk.CountTensor) -> pd.DataFrame:
    """Return the cells of `tensor`, with the linked tensor's count as `truth`."""
    truth = linked.to_frame().rename(columns={"count": "truth"})
    return tensor.to_frame().merge(truth, how="left", on=CELL).fillna({"truth": 0})


def score_cells(tensor: pk.CountTensor, linked: pk.CountTensor) -> dict[str, float]:
    cells = join_truth(tensor, linked)
    return {
        "mass": np.average(cells["truth"] > 0, weights=cells["count"]),
        "counts per order": cells["count"].sum() / linked.matrix.sum(),
        "cells per true cell": tensor.nnz / linked.nnz,
    }


def measure_mass() -> Rows:
    rng = np.random.default_rng(0)
    for name in (*SURVEYS, SYNTHEA, SIMULATION):
        records, linked, tensors = load_records(name), count(name), build_tensors(name)
        orders = records.order_rows.read_patients().to_pandas()
        unpruned = pk.IndicationModel(min_ratio=0).fit(tensors[INFERRED])
        tensors["Without pruning"] = unpruned.transform(tensors[INFERRED])
        shuffled = orders.assign(drug=rng.permutation(orders["drug"]))
        control = count(name, replace_rows(records, "order_rows", shuffled), pairing="inferred")
        tensors["Fitted on shuffled drugs"] = control.indications.transform(tensors[INFERRED])
        half = rng.permutation(len(linked))[: len(linked) // 2]
        for method, tensor in tensors.items():
            yield {"data": name, "method": method} | score_cells(tensor, linked)

        others = np.setdiff1d(np.arange(len(linked)), half)
        held_out = tensors[INFERRED].refit_indications(half)[others]
        yield {"data": name, "method": "New patients"} | score_cells(held_out, linked[others])
        partial = orders.assign(code=orders["code"].where(orders["patient"].isin(half), -1))
        taught = count(name, replace_rows(records, "order_rows", partial)).refit_indications(half)
        scores = score_cells(taught[others], linked[others])
        yield {"data": name, "method": "New patients, fitted with links"} | scores

    # Pharmacy claims: no order has a visit, and each is dated up to 60 days after it.
    delays = rng.integers(1, 61, len(orders))
    claims = replace_rows(records, "order_rows", orders.assign(visit=None, day=orders.day + delays))
    for method, pairing in (SAME_VISIT, "same-visit"), (INFERRED, "inferred"):
        scores = score_cells(pk.count_tensor(claims, pairing=pairing), linked)
        yield {"data": "Simulation as claims", "method": method} | scores


def measure_hitf() -> Rows:
    """Compare the methods, each fitted on the same sample of people."""
    for name in SURVEYS:
        diagnoses, orders, labels = compute_marginals(name)
        people = np.flatnonzero(orders.sum(axis=1))
        rows = np.sort(np.random.default_rng(0).choice(people, HITF_SAMPLE_SIZE, replace=False))
        diagnoses, orders, linked = diagnoses[rows], orders[rows], count(name)[rows]
        fits: dict[str, tuple[rivals.Scorer, int | None]] = {
            "Split evenly": (lambda i, j, k: np.ones(len(i)), None),
            UNTUNED: (rivals.fit_untuned_em(diagnoses, orders), None),
        }
        fits |= {
            f"HITF, rank {rank}": rivals.fit_hitf(diagnoses, orders, rank) for rank in HITF_RANKS
        }
        tensors = {SAME_VISIT: count(name, pairing="same-visit")[rows]}
        for method, (scorer, _) in fits.items():
            counts = rivals.split_orders(diagnoses, orders, scorer)
            tensors[method] = pk.CountTensor(counts, linked.patient_ids, labels["axes"])
        tensors[INFERRED] = count(name, pairing="inferred").refit_indications(rows)[rows]
        for method, tensor in tensors.items():
            cells = join_truth(tensor, linked).sample(frac=1, random_state=0)  # Breaks ties.
            best = cells.loc[cells.groupby(["patient_id", "medication"])["count"].idxmax()]
            yield {
                "data": name,
                "method": method,
                "mass": score_cells(tensor, linked)["mass"],
                "first choice": (best["truth"] > 0).sum() / linked.marginal("medication").nnz,
                "iterations": fits.get(method, (None, None))[1],
            }


def measure_calibration() -> Rows:
    """Compare each cell's share of a patient's orders of a drug with its true share."""
    for name in (*SURVEYS, SYNTHEA, SIMULATION):
        tensor = count(name, pairing="inferred", indications=pk.IndicationModel(min_ratio=0))
        linked, keys = count(name), ["patient_id", "medication"]
        totals = linked.to_frame().groupby(keys)["count"].sum().rename("total")
        cells = join_truth(tensor, linked).join(totals, on=keys)
        shares = pd.DataFrame(
            {
                "predicted": cells["count"] / cells.groupby(keys)["count"].transform("sum"),
                "observed": cells["truth"] / cells["total"],
            }
        )
        bins = shares.groupby((shares["predicted"] * 10).astype(int).clip(upper=9))
        table = bins.mean().assign(cells=Mask(active=True).values(bins.size())).dropna()
        yield from table.assign(data=name).to_dict("records")


def load_paper_simulation() -> tuple[pk.Records, pk.Cohort]:
    records = pk.Records(**simulate("paper").tables)
    return records, pk.case_control(records, ["428"])


def measure_time() -> Rows:
    """Time `count_tensor` in processor seconds: the best of two calls, kernels loaded."""
    records, cohort = load_paper_simulation()
    count(SIMULATION, pairing="inferred")
    for label, members in ("Case-control cohort", cohort), ("Everyone, all dates", None):
        seconds = {"same-visit": np.inf, "inferred": np.inf}
        for pairing in [*seconds] * 2:
            start_time = time.process_time()
            pk.count_tensor(records, members, pairing=pairing)
            seconds[pairing] = min(seconds[pairing], time.process_time() - start_time)
        yield {"patients": label} | seconds | {"ratio": seconds["inferred"] / seconds["same-visit"]}


def measure_found() -> Rows:
    """Count the phenotypes found: those of the linked tensor, or the simulation's planted ones."""
    for name in SURVEYS:
        linked = count(name)
        reference = pk.Limestone(30, random_state=0).fit(linked)
        entries = _list_entries(reference)
        yield from _count_found(name, entries, {"Linked": linked} | build_tensors(name))
    records, cohort = load_paper_simulation()
    pairings = {"Linked": "linked", SAME_VISIT: "same-visit", INFERRED: "inferred"}
    tensors = {key: pk.count_tensor(records, cohort, pairing=way) for key, way in pairings.items()}
    yield from _count_found(SIMULATION, simulate("paper").truth["phenotypes"], tensors)


def _list_entries(model: pk.Limestone) -> pd.DataFrame:
    factors = {
        mode: pd.DataFrame(model.code_factors_[mode], names.index).stack()
        for mode, names in model.axes_.items()
    }
    return pd.concat(factors, names=["mode", "code", "phenotype"]).reset_index(name="probability")


def _count_found(name: str, entries: pd.DataFrame, tensors: dict[str, pk.CountTensor]) -> Rows:
    rank = entries["phenotype"].nunique()
    for method, tensor in tensors.items():
        model = pk.Limestone(rank, random_state=1).fit(tensor)
        # On the union of the axes, so that a code that a tensor lacks counts against it.
        both = pd.concat([entries, _list_entries(model)])
        axes = {mode: pd.Series("", rows["code"].unique()) for mode, rows in both.groupby("mode")}
        factors = [compare.factors_of_table(t, axes) for t in (entries, _list_entries(model))]
        found = (compare.match(*factors)["product"] > compare.MATCH_THRESHOLD).sum()
        yield {"data": name, "method": method, "found": found, "of": rank}


def measure_eicu() -> Rows:
    """List the entries of eICU's phenotypes that a page may show, under each pairing."""
    records = pk.read(Path(os.environ["PHENOKIN_DATA"], DIRECTORIES["eICU"]))
    for method, pairing in (SAME_VISIT, "same-visit"), (INFERRED, "auto"):
        tensor = pk.count_tensor(records, pairing=pairing)
        model = pk.Limestone(random_state=0).fit(tensor)
        listed = model.phenotypes_
        totals = {
            "method": method,
            "phenotypes": listed["phenotype"].nunique(),
            "with opioids": listed.query("name == 'Opioids'")["phenotype"].nunique(),
        }
        entries = select_reportable_entries(model, tensor, Mask(active=True))
        for _, rows in list(entries.groupby("phenotype", sort=False))[:10]:
            texts = rows["name"] + rows["probability"].map(" ({:.2f})".format)
            yield totals | texts.groupby(rows["mode"]).agg("; ".join).to_dict()


PARTS = {
    "mass": measure_mass,
    "hitf": measure_hitf,
    "calibration": measure_calibration,
    "time": measure_time,
    "found": measure_found,
    "eicu": measure_eicu,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=list(PARTS))
    for part in parser.parse_args().parts or PARTS:
        store_results(f"indications_{part}", list(PARTS[part]()))
