"""Rules that give a product one class, from its ingredients' classes and its route.

The rules and the display names in `data/drug_class_names.toml` are model-written.
"""

import re
import tomllib
from collections.abc import Mapping, Sequence

from phenokin.records.terminology.drug_directory import DATA_DIRECTORY

_NAMES = tomllib.loads((DATA_DIRECTORY / "drug_class_names.toml").read_text(encoding="utf-8"))
_DISPLAY_NAMES = {label: name for name, labels in _NAMES["names"].items() for label in labels}
_LOCAL_CLASSES = {
    route: {systemic: name for name, classes in names.items() for systemic in classes}
    for route, names in _NAMES["routes"].items()
}
# Ingredients that support another one, and do not decide what a combination is for.
_ADJUVANTS = frozenset(
    {"acetaminophen", "atropine", "avibactam", "caffeine", "carbidopa", "cilastatin"}
    | {"clavulanate", "cobicistat", "epinephrine", "ferrous fumarate", "homatropine", "naloxone"}
    | {"ritonavir", "sulbactam", "tazobactam", "vaborbactam"}
)
_COLD_REMEDY_CLASSES = frozenset({"Antitussives", "Decongestants", "Expectorants"})
_NUTRIENT_PATTERN = re.compile(
    "Vitamin|vitamins|Thiamine|Iron supp|supplements|Electrolytes|Amino ac"
)


def select_display_class(labels: Sequence[str]) -> str | None:
    """Return the display name of the main class among an ingredient's FDA `labels`.

    >>> select_display_class(["alpha-Adrenergic Blocker", "beta-Adrenergic Blocker"])
    'Beta blockers'
    >>> select_display_class(["GLP-1 Receptor Agonist"]), select_display_class([])
    ('GLP-1 receptor agonists', None)
    """
    if not labels:
        return None
    label = min(
        labels, key=lambda label: (label in _NAMES["secondary"], label not in _DISPLAY_NAMES)
    )
    if label in _DISPLAY_NAMES:
        return _DISPLAY_NAMES[label]
    name = re.sub(r"\b[A-Z][a-z]+\b", lambda word: word[0].lower(), label)
    name = name if re.match("[a-z][A-Z]", name) else name[0].upper() + name[1:]
    if re.search("[^aeo]y$", name):
        return name[:-1] + "ies"
    return name + "s" if re.search("[a-z]{3}[a-rt-wz]$", name) else name


def classify_product(classes: Mapping[str, str | None], route: str | None) -> str | None:
    """Return the class of a product.

    Parameters
    ----------
    classes : mapping
        The systemic class, or None, of each ingredient.
    route : str or None
        A route that `find_route` returns.
    """
    if "phenylephrine" in classes and (route in ("oral", "nasal") or len(classes) > 1):
        classes = {**classes, "phenylephrine": "Decongestants"}
    main = {classes[name] for name in classes.keys() - _ADJUVANTS or classes}

    if local_classes := _LOCAL_CLASSES.get(route or ""):
        local = {local_classes.get(name or "") for name in main} - {None}
        if "*" in local_classes and main.isdisjoint(_NAMES["absorbed"].get(route, ())):
            main = local or {local_classes["*"]}
        else:
            main = {local_classes.get(name or "", name) for name in main}
    elif len(classes) > 1 and not main.isdisjoint(_COLD_REMEDY_CLASSES):
        return "Cough and cold combinations"

    names = sorted(name for name in main if name)
    if len(classes) > 1 and len(main) > 1:
        if "Osmotic laxatives" in names:  # A bowel preparation, with electrolytes.
            return "Osmotic laxatives"
        if "Antacids" in names and set(names) <= {
            "Antacids",
            "Antiflatulents",
            "Calcium supplements",
        }:
            return "Antacids"
        if names and all(_NUTRIENT_PATTERN.search(name) for name in names):
            return "Vitamin and mineral combinations"
    return " + ".join(names) if len(names) == len(main) else None
