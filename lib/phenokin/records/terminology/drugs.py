"""Resolution of drug names and NDCs to ingredients and one class, offline.

The facts come from FDA's NDC Directory. `data/drug_supplement.toml` holds model-written additions.
"""

import re
import tomllib
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

import pandas as pd

from phenokin.records.terminology.drug_class_rules import classify_product, select_display_class
from phenokin.records.terminology.drug_directory import DATA_DIRECTORY, DrugDirectory
from phenokin.records.terminology.drug_name_parser import DrugNameParser, Product
from phenokin.records.terminology.drug_words import (
    CARRIER_INGREDIENTS,
    CONTAINERS,
    FILLERS,
    SEPARATOR,
    find_route,
    split_words,
    tokenize,
)

# Standing orders that most admissions get, whatever the diagnosis. The list is model-written.
ROUTINE_INGREDIENTS = frozenset(
    {"acetaminophen", "barium sulfate", "bisacodyl", "calcium gluconate", "chlorhexidine"}
    | {"docusate", "glucagon", "heparin", "lidocaine", "magnesium hydroxide", "magnesium oxide"}
    | {"magnesium sulfate", "multivitamin", "ondansetron", "phosphorus", "polyethylene glycol"}
    | {"potassium chloride", "potassium phosphate", "sennosides", "sodium phosphate"}
)
_MIN_SHARED_CODE_AGREEMENT = 0.9
# The word that states a route in a drug's name, where that is not the route's own name.
_ROUTE_WORDS = {"catheter": "flush", "skin": "topical"}


class Drug(NamedTuple):
    """A resolved order.

    Attributes
    ----------
    ingredients : tuple of str
        Active ingredients in alphabetical order, without salts or carriers.
    drug_class : str or None
        The class by this route, if it is known.
    route : str or None
        The route that was stated, or that the product implies.
    """

    ingredients: tuple[str, ...]
    drug_class: str | None
    route: str | None

    @property
    def name(self) -> str:
        """The display name, such as `Acetaminophen / codeine`."""
        # The first letter, and a letter that stands alone: Penicillin V.
        name = " / ".join(self.ingredients)
        return re.sub(r"^.|(?<= )[a-z]\b", lambda letter: letter[0].upper(), name)

    @property
    def is_carrier(self) -> bool:
        """Whether this is only a fluid or a catheter flush."""
        return CARRIER_INGREDIENTS.issuperset(self.ingredients) or (
            self.route == "catheter" and self.ingredients == ("heparin",)
        )

    @property
    def is_routine(self) -> bool:
        """Whether every ingredient is a standing order of hospital wards."""
        return self.drug_class == "Vaccines" or ROUTINE_INGREDIENTS.issuperset(self.ingredients)


class DrugResolver:
    """Resolve drug names and NDCs.

    Parameters
    ----------
    use_supplement : bool, default=True
        Whether to add the model-written ingredients, synonyms and classes to FDA's.
    """

    def __init__(self, use_supplement: bool = True) -> None:
        self._directory = directory = DrugDirectory()
        self._classes = {
            name: select_display_class(labels) for name, labels in directory.classes.items()
        }
        self._synonyms: dict[str, tuple[str, ...]] = {}
        self._mixtures: dict[str, list[str]] = {}
        if use_supplement:
            path = DATA_DIRECTORY / "drug_supplement.toml"
            supplement = tomllib.loads(path.read_text(encoding="utf-8"))
            self._mixtures = supplement["mixtures"]
            for drug_class, names in supplement["classes"].items():
                self._classes |= dict.fromkeys(names, drug_class)
            for ingredients, names in supplement["synonyms"].items():
                self._synonyms |= dict.fromkeys(names, tuple(ingredients.split(" + ")))
            for name, (ingredient, *_) in self._synonyms.items():
                self._classes[ingredient] = self._classes.get(ingredient) or self._classes.get(name)
        phrases = {name: (name,) for name in self._classes} | self._synonyms
        self._parser = DrugNameParser(phrases, directory.brands, directory.monograph_brands)
        self._create_drug = cache(self._create_uncached_drug)

    def resolve(self, text: str, route: str | None = None) -> Drug | None:
        """Return the drug that `text` names, or None if it is unknown.

        Parameters
        ----------
        text : str
            A name as typed, an RxNorm concept name or an NDC.
        route : str, optional
            The order's route as recorded, such as `BOTH EYES`. A route in `text` overrides it.
        """
        tokens = tokenize(text)
        product = self._directory.find_ndc(text) or self._parser.parse(tokens)
        if product is None:
            return None
        named_route = find_route(tokens)
        # An ointment is for the skin only if the order does not say otherwise.
        if named_route and (named_route != "skin" or not route):
            return self._create_drug(Product(product.ingredients, named_route))
        return self.resolve_product(
            Product(product.ingredients, named_route or product.route), route
        )

    def resolve_product(self, product: Product, route: str | None = None) -> Drug:
        """Return the drug of `product`. A recognized `route` overrides the product's own."""
        recorded_route = find_route(split_words(route)) if route else None
        return self._create_drug(Product(product.ingredients, recorded_route or product.route))

    def _create_uncached_drug(self, product: Product) -> Drug:
        names = {new for name in product.ingredients for new in self._synonyms.get(name, (name,))}
        for mixture, components in self._mixtures.items():
            if names.issuperset(components):
                names = names.difference(components) | {mixture}
        # Beside another ingredient, alcohol is a solvent or an indication, and iodine a strength.
        active = names - CARRIER_INGREDIENTS - {"alcohol", "iodine"}
        names = active or names - {"water"} or names
        # `insulin` adds nothing to `insulin lispro`.
        names -= {name.partition(" ")[0] for name in names if " " in name}
        ingredients = tuple(sorted(names))
        route = product.route or self._directory.default_routes.get(ingredients)
        classes = {
            name: "Vaccines" if name.endswith(" vaccine") else self._classes.get(name)
            for name in ingredients
        }
        return Drug(ingredients, classify_product(classes, route), route)


@cache
def get_resolver() -> DrugResolver:
    """Return the default resolver, which is loaded on first use."""
    return DrugResolver()


def resolve_drug(text: str, route: str | None = None) -> Drug | None:
    """Return the drug that a name or an NDC stands for, or None. See `DrugResolver.resolve`.

    >>> resolve_drug("LASIX 40 MG PO TABS")
    Drug(ingredients=('furosemide',), drug_class='Loop diuretics', route='oral')
    """
    return get_resolver().resolve(text, route)


def resolve_drugs(
    orders: pd.DataFrame,
    columns: Iterable[str],
    *,
    route_column: str | None = None,
    code_column: str | None = None,
    resolver: DrugResolver | None = None,
) -> pd.Series:
    """Resolve each row of `orders`. Each distinct text and route is parsed once.

    Parameters
    ----------
    orders : DataFrame
        One row for each order, or for each distinct drug. Values may be missing.
    columns : iterable of str
        Columns of names or NDCs as text. The first that resolves applies.
    route_column : str, optional
        The column of recorded routes.
    code_column : str, optional
        A column of codes that identify a drug, such as OMOP's `drug_concept_id`, missing where
        there is none. An unresolved row takes the ingredients of the other rows with its code,
        if 90% of those that resolved agree.
    resolver : DrugResolver, optional
        By default, that of `get_resolver`.

    Returns
    -------
    Series of Drug or None, with the index of `orders`
    """
    resolver = resolver or get_resolver()
    resolve = cache(resolver.resolve)

    def get_texts(column: str | None) -> list[str]:
        return orders[column].astype("string").fillna("").tolist() if column else [""] * len(orders)

    routes = get_texts(route_column)
    drugs: list[Drug | None] = [None] * len(orders)
    for column in columns:
        rows = zip(drugs, get_texts(column), routes, strict=True)
        drugs = [drug or resolve(text, route) for drug, text, route in rows]
    if code_column:
        codes = get_texts(code_column)
        shared = _find_shared_products(codes, drugs)
        drugs = [
            drug or (resolver.resolve_product(shared[code], route) if code in shared else None)
            for drug, code, route in zip(drugs, codes, routes, strict=True)
        ]
    return pd.Series(drugs, index=orders.index, dtype=object)


def _find_shared_products(codes: list[str], drugs: list[Drug | None]) -> dict[str, Product]:
    """Return the product of each code whose resolved rows agree on the ingredients."""
    drugs_by_code = defaultdict(list)
    for code, drug in zip(codes, drugs, strict=True):
        if code and drug:
            drugs_by_code[code].append(drug)
    products = {}
    for code, group in drugs_by_code.items():
        ingredients, count = Counter(drug.ingredients for drug in group).most_common(1)[0]
        routes = {drug.route for drug in group}
        if count >= _MIN_SHARED_CODE_AGREEMENT * len(group):
            products[code] = Product(ingredients, routes.pop() if len(routes) == 1 else None)
    return products


def spell_drug(name: str, drug: Drug) -> str:
    """Return the text nearest to `name` that resolves to `drug` with no route column beside it."""
    route = drug.route or ""
    suffixes = ("", f" ({_ROUTE_WORDS.get(route, route)})") if route else ("",)
    expected = (drug.ingredients, drug.drug_class, drug.is_carrier)
    for text in (stem + suffix for stem in (name, drug.name) if stem for suffix in suffixes):
        actual = resolve_drug(text)
        if actual and (actual.ingredients, actual.drug_class, actual.is_carrier) == expected:
            return text
    return name or drug.name


def is_container(text: str) -> bool:
    """Return whether `text` names only a container, as pharmacy systems' base orders do.

    >>> is_container("Syringe"), is_container("Enoxaparin syringe")
    (True, False)
    """
    words = set(tokenize(text)) - {SEPARATOR}
    return words <= FILLERS and not words.isdisjoint(CONTAINERS) and not resolve_drug(text)


def select_main_categories(names: pd.Series, categories: pd.DataFrame) -> pd.Series:
    """Select each drug's main category from unordered ones, as in NHANES's drug table.

    The main category is the one that lists the most drugs of this drug's class. The first
    category is kept on a tie, and for a drug without a class.

    Parameters
    ----------
    names : Series of str, shape (n_drugs,)
        The name of every drug in the table.
    categories : DataFrame of str, shape (n_drugs, n_categories)
        Each drug's categories, padded with empty strings.
    """
    classes = [drug and drug.drug_class for drug in map(resolve_drug, names)]
    rows = [list(dict.fromkeys(filter(None, row))) for row in categories.to_numpy()]
    pairs = list(zip(classes, rows, strict=True))
    counts: Counter[tuple[str | None, str]] = Counter(
        (name, category) for name, row in pairs if name for category in row
    )
    selected = [
        max(row, key=lambda category: counts[name, category], default="") for name, row in pairs
    ]
    return pd.Series(selected, index=names.index)
