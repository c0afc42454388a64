import http.server
import random
import re
import threading

import pooch
import pytest

from phenokin.records import read


@pytest.fixture
def write_tables(tmp_path):
    """A function that writes each keyword's text as a CSV file, and returns the directory."""

    def write_files(**tables):
        for name, text in tables.items():
            (tmp_path / f"{name}.csv").write_text("\n".join(map(str.strip, text.splitlines())))
        return tmp_path

    return write_files


@pytest.fixture
def format_rows():
    """A function that returns a DataFrame's rows as CSV lines."""
    return lambda frame: frame.to_csv(index=False, header=False).splitlines()


@pytest.fixture
def get_row_counts():
    """A function that returns (rows read, rows kept) by table name."""
    return lambda records: {row[0]: tuple(row[1:]) for row in records.summary().to_numpy()}


@pytest.fixture(scope="session")
def mimic_iv(get_public_data):
    return read(get_public_data("mimic-iv-demo"))


@pytest.fixture
def damage_tables():
    """A function that returns CSV texts by name, with three random cells replaced."""
    cells = ["", "-1", "0", "13", "1e99", "99999999999", "2147483647", "x'y", '"', "é", "a,b", "\n"]

    def replace_cells(tables, seed):
        rng, tables = random.Random(seed), dict(tables)
        for name in rng.choices(list(tables), k=3):
            header, _, body = tables[name].partition("\n")
            start, stop = rng.choice([match.span() for match in re.finditer(r"[^,\s]+", body)])
            tables[name] = f"{header}\n{body[:start]}{rng.choice(cells)}{body[stop:]}"
        return tables

    return replace_cells


@pytest.fixture
def serve_downloads(tmp_path, monkeypatch):
    """A function that points a layout at a local server, and returns its bytes by URL path."""
    responses = {}

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(responses.get(self.path, b"<html>This page has moved</html>"))

    def redirect_layout(layout):
        origin = f"http://127.0.0.1:{server.server_port}"
        url = re.sub("^https://[^/]+", origin, layout.URL_TEMPLATE)
        assert url.startswith(origin)
        monkeypatch.setattr(layout, "URL_TEMPLATE", url)
        return responses

    server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(pooch, "os_cache", lambda name: tmp_path / name)
    yield redirect_layout
    server.shutdown()
    server.server_close()
