"""The loops over orders and their candidates.

Sparse arrays arrive as the pointers and indices of CSR. A candidate is a diagnosis, or the
background, with a slot: the index of its weight, which depends on when it was last coded.
"""

import numpy as np

from phenokin._utils.kernel_cache import compile_cached

type Array = np.ndarray

# The last day of each interval of lag but the final, unbounded one.
LAG_LIMITS = (7, 30, 90, 180, 365, 730, 1825)
LAG_COUNT = len(LAG_LIMITS) + 1
# Slot 0 is a diagnosis of the context itself. The lags follow, for a context that has such a
# diagnosis and then for one that has none; the background of each kind comes last.
BACKGROUND_SLOT = 1 + 2 * LAG_COUNT
SLOT_COUNT = BACKGROUND_SLOT + 2
MAX_EARLIER_DIAGNOSES = 50  # The most recent ones. The limit keeps time and memory linear.
# A patient supports a pair if one of their orders gives it at least this share.
SUPPORT_SHARE = 0.25


@compile_cached
def list_candidates(
    contexts: tuple[Array, Array, Array, Array, Array],
    own: tuple[Array, Array],
    rows: tuple[Array, Array, Array, Array],
    diagnosis_count: int,
) -> tuple[Array, Array, Array, Array]:
    """Return the candidates of the contexts that have orders, and the exposure of all active ones.

    Parameters
    ----------
    contexts : patient, day, has_id, is_active and has_orders, sorted by patient and day
    own : the diagnoses of each context, as CSR
    rows : patient, day, has_id and diagnosis of the diagnosis rows, sorted by patient and day
    diagnosis_count : int
        Also the index of the background.

    Returns
    -------
    pointers, diagnoses, slots
        A context with no diagnosis to draw on has no candidate, not even the background.
    exposure : array of shape (diagnosis_count + 1, SLOT_COUNT)
        The number of contexts that have each candidate in each slot.
    """
    patients, days, has_id, is_active, has_orders = contexts
    own_pointers, own_diagnoses = own
    row_patients, row_days, row_has_id, row_diagnoses = rows
    pointers = np.zeros(len(days) + 1, np.int64)
    diagnoses, slots = np.empty(1024, np.int32), np.empty(1024, np.int8)
    exposure = np.zeros((diagnosis_count + 1, SLOT_COUNT))
    last_day, last_day_without_id = np.zeros((2, diagnosis_count), np.int64)
    listed_by = np.full(diagnosis_count, -1, np.int64)
    recent = np.empty(diagnosis_count, np.int32)  # The patient's diagnoses, latest first.
    patient, recent_count, row, end = -1, 0, 0, 0
    for context in range(len(days)):
        day, start = np.int64(days[context]), end
        pointers[context + 1] = start
        if not is_active[context]:
            continue
        if patients[context] != patient:
            patient, recent_count = patients[context], 0
            while row < len(row_days) and row_patients[row] < patient:
                row += 1
        while row < len(row_days) and row_patients[row] == patient and row_days[row] <= day:
            diagnosis = displaced = row_diagnoses[row]
            for index in range(recent_count):
                displaced, recent[index] = recent[index], displaced
                if displaced == diagnosis:
                    break
            else:
                recent[recent_count] = displaced
                recent_count += 1
                last_day_without_id[diagnosis] = 2**31
            last_day[diagnosis] = row_days[row]
            if not row_has_id[row]:
                last_day_without_id[diagnosis] = row_days[row]
            row += 1

        capacity = start + own_pointers[context + 1] - own_pointers[context] + recent_count + 1
        if capacity > len(slots):
            diagnoses = np.concatenate((diagnoses, np.empty(capacity, np.int32)))
            slots = np.concatenate((slots, np.empty(capacity, np.int8)))
        for index in range(own_pointers[context], own_pointers[context + 1]):
            diagnoses[end], slots[end] = own_diagnoses[index], 0
            listed_by[own_diagnoses[index]] = context
            end += 1
        # A row also meets a context by the day, if either has no visit id.
        for diagnosis in recent[:recent_count]:
            if last_day[diagnosis] < day:
                break
            is_met = not has_id[context] or last_day_without_id[diagnosis] == day
            if is_met and listed_by[diagnosis] != context:
                diagnoses[end], slots[end], listed_by[diagnosis] = diagnosis, 0, context
                end += 1
        kind, lag, limit = int(end == start), 0, end + MAX_EARLIER_DIAGNOSES
        for diagnosis in recent[:recent_count]:
            if end == limit:
                break
            if listed_by[diagnosis] != context:
                while lag < LAG_COUNT - 1 and day - last_day[diagnosis] > LAG_LIMITS[lag]:
                    lag += 1
                diagnoses[end], slots[end] = diagnosis, 1 + kind * LAG_COUNT + lag
                end += 1
        if end > start:
            diagnoses[end], slots[end] = diagnosis_count, BACKGROUND_SLOT + kind
            end += 1
        for index in range(start, end):
            exposure[diagnoses[index], slots[index]] += 1
        if not has_orders[context]:
            end = start
        pointers[context + 1] = end
    return pointers, diagnoses[:end], slots[:end], exposure


@compile_cached
def list_pairs(
    orders: tuple[Array, Array, Array, Array], candidates: tuple[Array, Array, Array], size: int
) -> tuple[Array, Array]:
    """Return, as CSR with `size` columns, the candidates that each ingredient's orders have."""
    order_pointers, contexts, _, _ = orders
    pointers, diagnoses, _ = candidates
    pair_pointers = np.zeros(len(order_pointers), np.int64)
    listed_by = np.full(size, -1, np.int64)
    columns = []
    for ingredient in range(len(order_pointers) - 1):
        for context in contexts[order_pointers[ingredient] : order_pointers[ingredient + 1]]:
            for index in range(pointers[context], pointers[context + 1]):
                if listed_by[diagnoses[index]] != ingredient:
                    listed_by[diagnoses[index]] = ingredient
                    columns.append(diagnoses[index])
        pair_pointers[ingredient + 1] = len(columns)
    return pair_pointers, np.array(columns)


@compile_cached
def compute_expected_counts(
    orders: tuple[Array, Array, Array, Array],
    candidates: tuple[Array, Array, Array],
    pairs: tuple[Array, Array],
    rates: Array,
    weights: Array,
    size: int,
    max_orders: int,
) -> tuple[Array, Array, Array]:
    """Run the E step: split each order in proportion to its candidates' weight times rate.

    An ingredient with more than `max_orders` orders is estimated from evenly spaced ones.

    Returns
    -------
    pair_counts, pair_patients : arrays of shape (n_pairs,)
        The expected orders of each pair, and the patients who support it.
    slot_counts : array of shape (SLOT_COUNT,)
    """
    order_pointers, contexts, links, patients = orders
    pointers, diagnoses, slots = candidates
    pair_pointers, pair_diagnoses = pairs
    pair_counts, pair_patients = np.zeros(len(rates)), np.zeros(len(rates), np.int64)
    slot_counts, rate_of, pair_of = np.zeros(SLOT_COUNT), np.zeros(size), np.zeros(size, np.int64)
    last_patient = np.full(len(rates), -1, np.int32)
    for ingredient in range(len(order_pointers) - 1):
        for pair in range(pair_pointers[ingredient], pair_pointers[ingredient + 1]):
            rate_of[pair_diagnoses[pair]], pair_of[pair_diagnoses[pair]] = rates[pair], pair
        first = order_pointers[ingredient]
        order_count = order_pointers[ingredient + 1] - first
        sample_size = min(order_count, max_orders)
        scale = order_count / sample_size
        for sample_index in range(sample_size):
            order = first + int(sample_index * scale)
            start, end = pointers[contexts[order]], pointers[contexts[order] + 1]
            total = 0.0
            for index in range(start, end):
                total += rate_of[diagnoses[index]] * weights[slots[index]]
            inverse = 1 / total
            for index in range(start, end):
                share = rate_of[diagnoses[index]] * weights[slots[index]] * inverse
                if links[order] >= 0:
                    share = 1.0 * (diagnoses[index] == links[order])
                pair = pair_of[diagnoses[index]]
                pair_counts[pair] += scale * share
                slot_counts[slots[index]] += scale * share
                if share >= SUPPORT_SHARE and last_patient[pair] != patients[order]:
                    last_patient[pair] = patients[order]
                    pair_patients[pair] += 1
    return pair_counts, pair_patients, slot_counts


@compile_cached
def split_orders(
    orders: tuple[Array, Array, Array, Array],
    candidates: tuple[Array, Array, Array],
    pairs: tuple[Array, Array],
    scores: Array,
    weights: Array,
    size: int,
    min_ratio: float,
    max_odds: float,
) -> tuple[Array, Array, Array]:
    """Return the order, diagnosis and share of each candidate that is kept.

    An unlinked order is split in proportion to weight times score, among the diagnoses that have
    at least `min_ratio` of the largest.
    It is omitted if the background's term is over `max_odds` times the largest.
    """
    order_pointers, contexts, links, _ = orders
    pointers, diagnoses, slots = candidates
    pair_pointers, pair_diagnoses = pairs
    score_of, terms = np.zeros(size), np.zeros(size)
    kept_orders, kept_diagnoses, shares = [], [], []
    for ingredient in range(len(order_pointers) - 1):
        for pair in range(pair_pointers[ingredient], pair_pointers[ingredient + 1]):
            score_of[pair_diagnoses[pair]] = scores[pair]
        for order in range(order_pointers[ingredient], order_pointers[ingredient + 1]):
            start, end = pointers[contexts[order]], pointers[contexts[order] + 1]
            if links[order] >= 0 or start == end:
                continue
            count = end - start - 1  # The background is last.
            largest = kept_total = 0.0
            for index in range(count + 1):
                terms[index] = score_of[diagnoses[start + index]] * weights[slots[start + index]]
            for index in range(count):
                largest = max(largest, terms[index])
            if terms[count] > max_odds * largest:
                continue
            for index in range(count):
                if terms[index] >= min_ratio * largest:
                    kept_total += terms[index]
            for index in range(count):
                if terms[index] >= min_ratio * largest:
                    kept_orders.append(order)
                    kept_diagnoses.append(diagnoses[start + index])
                    shares.append(terms[index] / kept_total)
    return np.array(kept_orders), np.array(kept_diagnoses), np.array(shares)
