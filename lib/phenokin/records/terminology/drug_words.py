"""Tokenization of drug names, and the words in them that are not ingredients.

The word lists are model-written.
"""

import re
from collections.abc import Iterable
from unicodedata import normalize


def _split(words: str) -> frozenset[str]:
    return frozenset(words.split())


# In a compound of one of these, the anion is part of the ingredient: potassium chloride.
CATIONS = _split(
    """aluminum ammonium barium bismuth calcium chromic cupric ferric ferrous gallium hydrogen iron
    magnesium manganese potassium selenium silver sodium stannous strontium zinc"""
)
HYDRATES = _split(
    """anhydrous dibasic dihydrate dodecahydrate hemihydrate hemi-pentahydrate heptahydrate
    hemipentahydrate hexahydrate hydrate monobasic monohydrate pentahydrate sesquihydrate
    tetrahydrate tribasic trihydrate"""
)
# Counterions and esters, which do not change the ingredient that they follow.
SALTS = HYDRATES | _split(
    """acetate acetonide alafenamide aspartate axetil benzathine benzoate besylate bisulfate
    bitartrate bromide butyrate calcium camsylate caproate carbonate chloride cilexetil citrate
    cypionate decanoate diacetate dihydrochloride dimaleate dimeglumine dimesylate diphosphate
    dipotassium dipropionate disodium disoproxil edisylate enacarbil enanthate erbumine estolate
    esylate etabonate etexilate ethanolate ethylsuccinate fosamil fumarate furoate gluconate hbr hcl
    hemifumarate hippurate hyclate hydrobromide hydrochloride kamedoxomil lactate lactobionate
    lauroxil lysine magnesium malate maleate mandelate marboxil medoxomil meglumine mesylate
    methylbromide methylsulfate mofetil napsylate nitrate olamine oxalate palmitate pamoate phos
    phosphate pidolate pivalate pivoxil polacrilex polistirex potassium propanediol propionate
    proxetil saccharate sod sodium stearate strontium succ succinate sulf sulfate tannate tartrate
    tosylate trifenatate trisodium tromethamine undecanoate valerate xinafoate zinc"""
)
UNITS = _split("actuat g gm gram hr l mcg meq mg ml mmol unit units unt")
CONTAINERS = _split("amp bag bottle cassette diluent premix soln solution syringe viaflex vial")
# Ingredients that treat nothing on their own.
CARRIER_INGREDIENTS = frozenset(
    {"dextrose", "lactated Ringer's", "multiple electrolytes", "sodium chloride", "water"}
)

# Where a name has words of several routes, the first route here applies.
_WORDS_BY_ROUTE = {
    "catheter": "dwell flush lock",
    "eye": "eye eyes intraocular intravitreal ocular op oph ophth ophthalmic opth opthalmic ou",
    "ear": "auricular ear ears otic",
    "nasal": "intranasal nas nasal nostril nu",
    "vaginal": "vag vaginal vg",
    "transdermal": "patch ptch td transderm transdermal",
    "inhaled": "diskus ellipta hfa ih inh inhal inhalation inhaled inhaler mdi neb nebs nebu "
    "nebulization nebulizer respimat",
    "skin": "cream crea cutaneous lotion oint ointment shampoo top topical tp",
    "injection": "drip im infusion inj injectable injection intramuscular intravenous iv ivp ivpb "
    "sc subcut subcutaneous subq",
    "oral": "cap caps capsule capsules ng oral po sl sublingual syrup tab tablet tablets tabs",
}
_WORD_SETS_BY_ROUTE = {route: _split(words) for route, words in _WORDS_BY_ROUTE.items()}
LOCAL_ROUTES = _split("catheter ear eye inhaled nasal skin vaginal")

# Units, dosage forms and qualifiers.
FILLERS = CONTAINERS.union(
    SALTS,
    UNITS,
    *_WORD_SETS_BY_ROUTE.values(),
    _split(
        """actuation adult adults aerosol applicator auto base bolus buccal chew chewable
        children childrens coated concentrate cont continuous cr custom day delayed
        disintegrating dose dr drops each ec electrolytes elixir emulsion enema enteric er
        extended extra film flex foam for gel granules hour ij immediate in infant infants
        inhalant injector ir irrigation iso isotonic jelly kit la liquid lozenge maximum metered
        minerals mini minibag mucosal ndc normal odt of osmot osmotic pack package packet pen pf
        piggyback plus powder prefilled premixed preservative product protocol rectal regular
        release replacement scale sliding softgel spray sr sterile strength supp suppository
        susp suspension sustained syr system the usp xl xr"""
    ),
)
# Words of a class name, a device or a test: `calcium channel blockers`, `insulin needles`.
NON_DRUG_WORDS = _split(
    """agents agonists analogs antagonists antidepressants blocker blockers channel combinations
    derivatives diuretics hormones inhibitor inhibitors lancet lancets level meter mimetics
    modifiers monitor needles placebo preparations products steroids stimulants strips supplies
    syringes unspecified"""
)

VACCINE_WORDS = _split("toxoid toxoids vac vacc vaccine vaccines")
_VACCINE_TARGETS = {
    target: target
    for target in _split(
        """anthrax bcg cholera diphtheria haemophilus influenza measles meningococcal mumps
        pertussis pneumococcal rabies rotavirus rubella tetanus typhoid varicella zoster"""
    )
} | {
    "covid": "COVID-19",
    "flu": "influenza",
    "hep": "hepatitis",
    "hepatitis": "hepatitis",
    "hpv": "papillomavirus",
    "papillomavirus": "papillomavirus",
    "polio": "poliovirus",
    "poliovirus": "poliovirus",
}

SEPARATOR = "+"
_TOKEN_PATTERN = re.compile(r"[a-z][a-z0-9]*|[;/+&]|(?<=[a-z])-(?=[a-z])")
_VITAMIN_PATTERN = re.compile(r"\bvit(?:amin)?\.? ?([a-ek])(?:[- ]?(12|[1-36]))?\b(?![.,]\d)")
# A package before the name: `500 ML FLEX CONT : SODIUM CHLORIDE`.
_PACKAGE_PATTERN = re.compile(r"^[\d.]+ (?:ml|each|g) [a-z ]{1,30}:")
_CODEINE_STRENGTH_PATTERN = re.compile(r"(?<=tylenol) ?(?:#|no\.? ?)[234]\b")
_SEPARATORS = dict.fromkeys([";", "/", "&", "-", "and", "with", "w"], SEPARATOR)


def tokenize(text: str) -> tuple[str, ...]:
    """Split `text` into lowercase words and separators, without numbers.

    >>> tokenize("Acetaminophen w/Codeine 300-30mg")
    ('acetaminophen', '+', '+', 'codeine', 'mg')
    """
    if not text.isascii():
        text = re.sub(r"[\u0300-\u036f]", "", normalize("NFKD", re.sub("[™®]", " ", text)))
    text = text.lower().replace("'", "").replace("w/o", " without ")
    text = _CODEINE_STRENGTH_PATTERN.sub(" with codeine", _PACKAGE_PATTERN.sub("", text))
    if "vit" in text:
        text = _VITAMIN_PATTERN.sub(r"vitamin \1\2", text)
    return tuple([_SEPARATORS.get(token, token) for token in _TOKEN_PATTERN.findall(text)])


def split_words(text: str) -> tuple[str, ...]:
    """Split `text` into lowercase words."""
    return tuple(token for token in tokenize(text) if token != SEPARATOR)


def find_route(words: Iterable[str]) -> str | None:
    """Return the route that a route or dosage-form word among `words` implies."""
    present = set(words)
    for route, route_words in _WORD_SETS_BY_ROUTE.items():
        if not present.isdisjoint(route_words):
            return route
    return None


def find_vaccines(words: Iterable[str]) -> set[str]:
    """Return one ingredient name for each disease among the `words` of a vaccine's name."""
    return {f"{_VACCINE_TARGETS[word]} vaccine" for word in words if word in _VACCINE_TARGETS}
