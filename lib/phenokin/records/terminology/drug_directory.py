"""The table derived from FDA's National Drug Code (NDC) Directory, and NDC lookup in it."""

import json
import lzma
import re
from pathlib import Path

from phenokin.records.terminology.drug_name_parser import Product

DATA_DIRECTORY = Path(__file__).parent / "data"
DIRECTORY_PATH = DATA_DIRECTORY / "drug_directory.json.xz"
_NDC_PATTERN = re.compile(
    r"(?:ndc[\s:/]*)?(?:(\d{10,11})(?:\.0)?|(\d{4,5})[- ](\d{3,4})(?:[- ]\d{1,2})?)", re.IGNORECASE
)


class DrugDirectory:
    """The contents of a file that `build_drug_directory` wrote.

    Attributes
    ----------
    classes : dict
        FDA's pharmacologic classes by ingredient. An ingredient may have none.
    brands, monograph_brands : dict
        Products by brand name.
    default_routes : dict
        The local route of each ingredient tuple that is rarely sold for systemic use.
    """

    def __init__(self, path: Path = DIRECTORY_PATH) -> None:
        table = json.loads(lzma.decompress(path.read_bytes()))
        self._products = [Product(tuple(names), route) for names, route in table["products"]]
        self._product_indices: dict[str, dict[str, int]] = table["ndc"]
        self.classes: dict[str, list[str]] = table["classes"]
        self.brands, self.monograph_brands = (
            {name: self._products[index] for name, index in table[key].items()}
            for key in ("brands", "monograph_brands")
        )
        self.default_routes = dict(self._products[index] for index in table["default_routes"])

    def find_ndc(self, text: str) -> Product | None:
        """Return the product of an NDC of 10 or 11 digits, or of a hyphenated product code."""
        match = _NDC_PATTERN.fullmatch(text.strip())
        if not match:
            return None
        digits, labeler, product = match.groups()
        if digits and len(digits) == 10:
            # The layouts 4-4-2, 5-3-2 and 5-4-1 look alike without hyphens.
            codes = [
                (digits[:4], digits[4:8]),
                (digits[:5], digits[5:8]),
                (digits[:5], digits[5:9]),
            ]
        else:
            if digits:
                labeler, product = digits[:5], digits[5:9]
            # The 11-digit layout pads one segment with a zero.
            codes = [(labeler, product)]
            if len(labeler) == 5 and len(product) == 4:
                codes += [
                    (labeler.removeprefix("0"), product),
                    (labeler, product.removeprefix("0")),
                ]
        indices = {
            self._product_indices.get(labeler, {}).get(product) for labeler, product in codes
        }
        products = [self._products[index] for index in indices if index is not None]
        return products[0] if len(products) == 1 else None
