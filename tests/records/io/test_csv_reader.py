"""The byte-level profile of a text file."""

import numpy as np

from phenokin.records.io import csv_reader


def has_irregular_quotes_naively(text, is_enclosed):
    for character, following in zip(text, text[1:] + ",", strict=True):
        is_enclosed ^= character == '"'
        if character == "\n" and is_enclosed:
            return True
        if character == '"' and not is_enclosed and following not in ',;\t|"\r\n':
            return True
    return False


def test_irregular_quotes_equal_naive_scan(monkeypatch):
    monkeypatch.setattr(csv_reader, "_PIECE_BYTES", 40)
    rng, results = np.random.default_rng(0), []
    cells = ['"a",', '"b ""c""",', "d,", "\n", f'"{"e" * 70}"\n', '"', '"f"g']
    for _ in range(500):
        text = "".join(rng.choice(cells, rng.integers(1, 40), p=[0.196] * 5 + [0.01] * 2))
        start = rng.integers(len(text))
        quote_count = text[:start].count('"')
        results.append(has_irregular_quotes_naively(text[start:], quote_count % 2 == 1))
        assert csv_reader._has_irregular_quotes(text[start:].encode(), quote_count) == results[-1]
    assert 0.1 < np.mean(results) < 0.9
