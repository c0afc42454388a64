import csv
import io
import random

import pytest

from phenokin.records.io.stray_quotes import find_stray_quotes


@pytest.mark.parametrize("delimiter", ",;\t")
def test_stray_quotes_are_never_found_in_escaped_prose(delimiter):
    generator = random.Random(0)
    tokens = ["pain", "BP 120/80", "2", '"', ",", ", ", ";", " ", "\n", "\n\n", "2020-01-15"]
    for note_index in range(4):
        text = io.StringIO()
        writer = csv.writer(text, delimiter=delimiter, lineterminator="\n")
        for number in range(300):
            row = [f"p{number}", "2020-01-15", "I10"]
            row.insert(note_index, "".join(generator.choices(tokens, k=generator.randrange(9))))
            writer.writerow(row)
        assert find_stray_quotes(text.getvalue().splitlines(), delimiter, 4) == ({}, False)
