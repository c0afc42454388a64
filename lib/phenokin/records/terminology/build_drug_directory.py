"""Derive `data/drug_directory.json.xz` from FDA's public-domain NDC Directory.

Download https://www.accessdata.fda.gov/cder/ndctext.zip, then run::

    python -m phenokin.records.terminology.build_drug_directory ndctext.zip

The same input gives the same table.
"""

import argparse
import csv
import hashlib
import io
import json
import lzma
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import ZipFile

from phenokin.records.terminology.drug_directory import DIRECTORY_PATH
from phenokin.records.terminology.drug_name_parser import DrugNameParser, Product
from phenokin.records.terminology.drug_words import (
    CATIONS,
    FILLERS,
    HYDRATES,
    LOCAL_ROUTES,
    SALTS,
    find_route,
    find_vaccines,
    split_words,
    tokenize,
)

CREDIT = "Derived from the National Drug Code Directory of the U.S. Food and Drug Administration."
MIN_MAJORITY = 2 / 3  # Share of listings that must agree on a brand's ingredients, or on a route.
MIN_DEFAULT_ROUTE_SHARE = 0.9  # Below it, a name without a route is taken to be systemic.
MAX_BRAND_WORD_LABELERS = 5  # A word that more labelers use inside their names is not a brand.
_MIN_BRAND_LENGTH = 4
_CLASS_PATTERN = re.compile(r",?\s*([^\[\]]+?) \[([\w/]+)\]")
# Established class, then mechanism of action, then chemical structure under both of its tags.
_CLASS_KINDS = ("EPC", "MoA", "CS", "Chemical/Ingredient")
# These describe interactions, not uses.
_INTERACTION_PATTERN = re.compile("Cytochrome|P-Glycoprotein|Transport|Allergen|Interactions")
# A mineral's or a short stem's "salt" is part of its name: methyl salicylate, zinc sulfate.
_INCOMPLETE_STEMS = CATIONS | {"benzyl", "dimethyl", "ethyl", "glyceryl", "methyl", "trisodium"}


class Listing(NamedTuple):
    """One row of `product.txt`, with its normalized product."""

    fields: dict[str, str]
    product: Product

    @property
    def is_prescription(self) -> bool:
        return "OTC" not in self.fields["PRODUCTTYPENAME"]


def normalize_substance(substance: str) -> str:
    """Return the ingredient name of an FDA substance, without salt, hydrate or grade.

    >>> [normalize_substance(name) for name in ("LOSARTAN POTASSIUM", "ZINC SULFATE HEPTAHYDRATE")]
    ['losartan', 'zinc sulfate']
    """
    name = re.sub(r"\s*\([^()]*\)|, .*", "", substance.lower())
    name = re.sub(r"\.(alpha|beta|gamma)\.", r"\1", name)
    words = [word for word in name.split() if word not in HYDRATES]
    while len(words) > 1 and (
        words[-1].isdigit() or (words[-1] in SALTS and words[0] not in _INCOMPLETE_STEMS)
    ):
        words.pop()
    return " ".join(words)


def read_listings(path: Path) -> list[Listing]:
    """Read `product.txt` from the archive at `path`, without allergen extracts."""
    with ZipFile(path) as archive:
        text = archive.read("product.txt").decode("cp1252", errors="replace")
    reader = csv.DictReader(io.StringIO(text, newline=""), delimiter="\t", quoting=csv.QUOTE_NONE)
    rows = [row for row in reader if "ALLERGENIC" not in row["PRODUCTTYPENAME"]]
    substances = {name for row in rows for name in row["SUBSTANCENAME"].split("; ") if name}
    ingredient_names = {substance: normalize_substance(substance) for substance in substances}
    names = sorted({*ingredient_names.values(), *_find_kit_ingredients(rows)})
    parser = DrugNameParser({name: (name,) for name in names}, {}, {})

    listings = []
    for row in rows:
        if row["PRODUCTTYPENAME"] == "VACCINE":
            ingredients = find_vaccines(split_words(row["NONPROPRIETARYNAME"]))
        elif row["SUBSTANCENAME"]:
            ingredients = {ingredient_names[name] for name in row["SUBSTANCENAME"].split("; ")}
        else:  # A kit lists no substances.
            parsed = parser.parse(tokenize(row["NONPROPRIETARYNAME"]))
            ingredients = set(parsed.ingredients if parsed else ())
        if "simethicone" in row["NONPROPRIETARYNAME"].lower() and "dimethicone" in ingredients:
            # FDA lists simethicone by its parts.
            ingredients = ingredients - {"dimethicone", "silicon dioxide"} | {"simethicone"}
        if ingredients := {name for name in ingredients if split_words(name)}:
            listings.append(Listing(row, Product(tuple(sorted(ingredients)), _get_route(row))))
    return listings


def _find_kit_ingredients(rows: list[dict[str, str]]) -> set[str]:
    """Return the one-word generic names in approved kits, which may be sold in no other form."""
    names: set[str] = set()
    for row in rows:
        is_kit = not row["SUBSTANCENAME"] and row["PRODUCTTYPENAME"] == "HUMAN PRESCRIPTION DRUG"
        if is_kit and _is_approved(row):
            components = re.split(",| and |/", row["NONPROPRIETARYNAME"].lower())
            names.update(map(normalize_substance, components))
    return {name for name in names if re.fullmatch("[a-z]{8,}", name)} - FILLERS


def _is_approved(row: dict[str, str]) -> bool:
    return row["MARKETINGCATEGORYNAME"].startswith(("ANDA", "BLA", "NDA"))


def _get_route(row: dict[str, str]) -> str | None:
    """Return the route of a listing, or None if it has several."""
    if "flush" in row["PROPRIETARYNAME"].lower() and "INTRAVENOUS" in row["ROUTENAME"]:
        return "catheter"
    routes = {find_route(split_words(name)) for name in row["ROUTENAME"].split("; ")}
    if len(routes - {None}) > 1:
        return None
    return (routes - {None} or {find_route(split_words(row["DOSAGEFORMNAME"]))}).pop()


def collect_classes(listings: list[Listing]) -> dict[str, list[str]]:
    """Return the classes of each ingredient, of the first kind in `_CLASS_KINDS` that it has.

    FDA lists classes by product. An ingredient with no class of its own gets those of its
    combinations that the other ingredients do not account for.
    """
    products: defaultdict[tuple[str, ...], set[tuple[str, str]]] = defaultdict(set)
    for fields, product in listings:
        products[product.ingredients].update(_CLASS_PATTERN.findall(fields["PHARM_CLASSES"]))
    own = {names[0]: labels for names, labels in products.items() if len(names) == 1 and labels}
    inferred: dict[str, set[tuple[str, str]]] = {}
    for names, labels in products.items():
        unclassified = [name for name in names if name not in own]
        if labels and len(unclassified) == 1 and len(names) == 2:
            remainder = labels.difference(*(own.get(name, ()) for name in names))
            inferred[unclassified[0]] = inferred.get(unclassified[0], remainder) & remainder

    def select_labels(labels: Iterable[tuple[str, str]]) -> list[str]:
        usable = [label for label in labels if not _INTERACTION_PATTERN.search(label[0])]
        by_kind = (sorted(name for name, kind in usable if kind == key) for key in _CLASS_KINDS)
        return next(filter(None, by_kind), [])

    labels_by_name = inferred | own
    return {name: select_labels(labels_by_name.get(name, ())) for key in products for name in key}


def _find_majority[T](values: list[T], min_share: float = MIN_MAJORITY) -> T | None:
    value, count = Counter(values).most_common(1)[0]
    return value if count >= min_share * len(values) else None


def collect_brands(listings: list[Listing]) -> tuple[dict[str, Product], dict[str, Product]]:
    """Return products by brand name: those with an FDA application, and the others."""
    labelers = defaultdict(set)
    for fields, _ in (listing for listing in listings if not listing.is_prescription):
        content = [word for word in split_words(fields["PROPRIETARYNAME"]) if word not in FILLERS]
        for word in content[1:]:
            labelers[word].add(fields["LABELERNAME"])
    generic_words = {word for word in labelers if len(labelers[word]) > MAX_BRAND_WORD_LABELERS}
    generic_words.update(name for _, product in listings for name in product.ingredients)

    full_names, short_names = defaultdict(list), defaultdict(list)
    approved_names = set()
    for listing in listings:
        fields, product = listing
        is_approved = _is_approved(fields)
        stem, suffix = (
            [word for word in split_words(fields[column]) if word not in FILLERS]
            for column in ("PROPRIETARYNAME", "PROPRIETARYNAMESUFFIX")
        )
        is_cosmetic = product.route == "skin" and not is_approved and not listing.is_prescription
        if len("".join(stem)) < _MIN_BRAND_LENGTH or is_cosmetic:
            continue
        if stem[0] in generic_words and (len(stem) == 1 or not listing.is_prescription):
            continue
        if any(name.split()[0] == stem[0] for name in product.ingredients):
            continue  # A generic product.
        full_names[" ".join(stem + suffix)].append(product)
        short_names[" ".join(stem)].append(product)
        if is_approved:
            approved_names.update([" ".join(stem + suffix), " ".join(stem)])

    brands: dict[str, Product] = {}
    monograph_brands: dict[str, Product] = {}
    for name, products in (short_names | full_names).items():
        variants = [product.ingredients for product in products]
        # Xylocaine is lidocaine, with or without epinephrine.
        base = min(variants, key=len)
        is_base_shared = all(set(base) <= set(variant) for variant in variants)
        if ingredients := _find_majority(variants) or (base if is_base_shared else None):
            route = _find_majority([product.route for product in products])
            (brands if name in approved_names else monograph_brands)[name] = Product(
                ingredients, route
            )
    return brands, monograph_brands


def collect_default_routes(listings: list[Listing]) -> list[Product]:
    """Return the products whose ingredients imply a local route, such as latanoprost."""
    listings_by_ingredients = defaultdict(list)
    for listing in listings:
        if listing.product.route:
            listings_by_ingredients[listing.product.ingredients].append(listing)
    defaults = []
    for ingredients, group in listings_by_ingredients.items():
        # Store brands would outnumber the prescription products that records mostly hold.
        prescriptions = [listing for listing in group if listing.is_prescription]
        routes = [listing.product.route for listing in prescriptions or group]
        if (route := _find_majority(routes, MIN_DEFAULT_ROUTE_SHARE)) in LOCAL_ROUTES:
            defaults.append(Product(ingredients, route))
    return defaults


def build_table(path: Path) -> dict[str, Any]:
    """Build the table that `DrugDirectory` loads from FDA's archive at `path`."""
    listings = read_listings(path)
    brands, monograph_brands = collect_brands(listings)
    default_routes = collect_default_routes(listings)
    products_by_code = defaultdict(list)
    for fields, product in listings:
        products_by_code[fields["PRODUCTNDC"]].append(product)
    listed = {
        code: products[0]
        for code, products in products_by_code.items()
        if len({product.ingredients for product in products}) == 1
    }
    products = sorted(
        {*listed.values(), *brands.values(), *monograph_brands.values(), *default_routes}, key=str
    )
    indices = {product: index for index, product in enumerate(products)}
    ndc: defaultdict[str, dict[str, int]] = defaultdict(dict)
    for code, product in listed.items():
        labeler, _, product_code = code.partition("-")
        ndc[labeler][product_code] = indices[product]
    return {
        "credit": CREDIT,
        "source_sha256": hashlib.sha256(path.read_bytes()).hexdigest(),
        "products": products,
        "classes": collect_classes(listings),
        "brands": {name: indices[product] for name, product in brands.items()},
        "monograph_brands": {name: indices[product] for name, product in monograph_brands.items()},
        "default_routes": sorted(indices[product] for product in default_routes),
        "ndc": ndc,
    }


def write_table(table: dict[str, Any], path: Path) -> None:
    """Write `table` to `path` as compressed JSON with sorted keys."""
    text = json.dumps(table, sort_keys=True, separators=(",", ":"))
    path.write_bytes(lzma.compress(text.encode()))


if __name__ == "__main__":
    argument_parser = argparse.ArgumentParser(description=__doc__)
    argument_parser.add_argument("archive", type=Path, help="FDA's ndctext.zip")
    argument_parser.add_argument("--output", type=Path, default=DIRECTORY_PATH)
    arguments = argument_parser.parse_args()
    write_table(build_table(arguments.archive), arguments.output)
