"""Extraction of ingredients from a tokenized drug name."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from phenokin.records.terminology.drug_words import (
    CARRIER_INGREDIENTS,
    CATIONS,
    FILLERS,
    NON_DRUG_WORDS,
    SALTS,
    SEPARATOR,
    UNITS,
    VACCINE_WORDS,
    find_vaccines,
    split_words,
)

# A shorter word is too often an abbreviation of something else.
_MIN_TRUNCATED_LENGTH = 6
_MIN_UNKNOWN_DRUG_LENGTH = 5
_MAX_PHRASE_WORDS = 6


class Product(NamedTuple):
    """Sorted ingredient names, and the route if it is known."""

    ingredients: tuple[str, ...]
    route: str | None = None


class DrugNameParser:
    """Find ingredient and brand names in a drug name, longest match first.

    Parameters
    ----------
    synonyms : mapping
        Ingredients by generic name. These match anywhere in a name.
    brands : mapping
        Products by brand name, without `FILLERS`. These match at the start of a name.
    monograph_brands : mapping
        Like `brands`, but these match a whole name only, as many are ordinary words.
    """

    def __init__(
        self,
        synonyms: Mapping[str, tuple[str, ...]],
        brands: Mapping[str, Product],
        monograph_brands: Mapping[str, Product],
    ) -> None:
        self._phrases = {" ".join(split_words(name)): value for name, value in synonyms.items()}
        self._sorted_phrases = sorted(self._phrases)
        self._first_words = {phrase.partition(" ")[0] for phrase in self._phrases}
        self._brands = brands
        self._monograph_brands = monograph_brands

    def parse(self, tokens: Sequence[str]) -> Product | None:
        """Return the product that `tokens` name, or None if it or a component is unknown."""
        words, component_starts = _split_components(tokens)
        if not NON_DRUG_WORDS.isdisjoint(words):
            return None
        if not VACCINE_WORDS.isdisjoint(words) and (vaccines := find_vaccines(words)):
            return Product(tuple(sorted(vaccines)))

        brand, index = self._match_brand(words)
        ingredients = set(brand.ingredients)
        accepts_salt = follows_ingredient = bool(ingredients)
        follows_unknown_word = False
        has_unknown_component = False
        while index < len(words):
            word = words[index]
            if word in ("for", "without") and ingredients:
                break
            matched, end = self._match_phrase(words, index)
            starts_component = index in component_starts
            if accepts_salt and not starts_component and SALTS.issuperset(words[index:end]):
                pass
            elif matched:
                # `sodium valproate` has one ingredient.
                is_counterion = (
                    word in CATIONS
                    and end == index + 1
                    and end < len(words)
                    and end not in component_starts
                    and self._match_phrase(words, end)[0]
                )
                if not is_counterion:
                    ingredients.update(matched)
                accepts_salt = word not in CATIONS
                # `Newdrug-valsartan` is not valsartan, and `Newdrug in dextrose` is no carrier.
                has_unknown_component |= follows_unknown_word and (
                    starts_component or CARRIER_INGREDIENTS.issuperset(matched)
                )
                follows_unknown_word = False
            elif len(word) >= _MIN_UNKNOWN_DRUG_LENGTH and word not in FILLERS:
                has_unknown_component |= starts_component and follows_ingredient
                follows_unknown_word = not ingredients
            follows_ingredient = bool(matched) or (
                follows_ingredient and (word in SALTS or word in UNITS)
            )
            index = end
        if has_unknown_component or not ingredients:
            return None
        return Product(tuple(sorted(ingredients)), brand.route)

    def _match_brand(self, words: list[str]) -> tuple[Product, int]:
        """Return the brand that starts `words`, if any, and the index after it."""
        indices = [index for index, word in enumerate(words) if word not in FILLERS]
        content = [words[index] for index in indices]
        if content and not self._starts_with_ingredient(words, indices[0]):
            if brand := self._monograph_brands.get(" ".join(content)):
                return brand, len(words)
            for length in range(min(len(content), _MAX_PHRASE_WORDS), 0, -1):
                if brand := self._brands.get(" ".join(content[:length])):
                    return brand, indices[length - 1] + 1
        return Product(()), 0

    def _starts_with_ingredient(self, words: list[str], last_index: int) -> bool:
        return any(self._match_exact(words, index)[0] for index in range(last_index + 1))

    def _match_exact(self, words: list[str], start: int) -> tuple[tuple[str, ...], int]:
        if words[start] in self._first_words:
            for end in range(min(len(words), start + _MAX_PHRASE_WORDS), start, -1):
                if matched := self._phrases.get(" ".join(words[start:end])):
                    return matched, end
        return (), start + 1

    def _match_phrase(self, words: list[str], start: int) -> tuple[tuple[str, ...], int]:
        """Return the ingredients at `start`, whole or truncated, and the index after them."""
        matched, end = self._match_exact(words, start)
        word = words[start]
        if end > start + 1:
            return matched, end
        if word in CATIONS or (not matched and word in self._first_words):
            anion = words[end] if end < len(words) else ""
            if len(anion) >= 3 and (completed := self._complete_prefix(f"{word} {anion}")):
                return completed, end + 1
        elif not matched and len(word) >= _MIN_TRUNCATED_LENGTH and word not in FILLERS:
            return self._complete_prefix(word), end
        return matched, end

    def _complete_prefix(self, prefix: str) -> tuple[str, ...]:
        """Return the ingredients that all completions of the last word of `prefix` agree on."""
        start = bisect_left(self._sorted_phrases, prefix)
        end = bisect_left(self._sorted_phrases, prefix + "~", start)
        phrases = [
            text for text in self._sorted_phrases[start:end] if " " not in text[len(prefix) :]
        ]
        # `potassium chl` is the chloride, not the chlorate.
        common_salts = [text for text in phrases if text.rpartition(" ")[2] in SALTS]
        completions = {self._phrases[text] for text in common_salts or phrases}
        return completions.pop() if len(completions) == 1 else ()


def _split_components(tokens: Sequence[str]) -> tuple[list[str], set[int]]:
    """Return the words of `tokens`, and the indices of those that follow a separator."""
    if "free" in tokens:  # `alcohol-free` names what is absent.
        positions = [index for index, token in enumerate(tokens) if token != SEPARATOR]
        absent = {first for first, second in pairwise(positions) if tokens[second] == "free"}
        tokens = [token for index, token in enumerate(tokens) if index not in absent]
    words: list[str] = []
    component_starts = set()
    previous = None
    for token in tokens:
        if token != SEPARATOR:
            # The slash of `mg/ml` separates no components.
            if previous == SEPARATOR and (token not in FILLERS or token in CATIONS):
                component_starts.add(len(words))
            words.append(token)
        previous = token
    return words, component_starts
