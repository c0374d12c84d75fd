"""Classes of English words that decide whether two wordings mean the same thing."""

from anchor_lens.data.extraction.vocabulary import MONTHS, word_set

# Words that make a name into another name, whether added or dropped: Sudan, South Sudan.
QUALIFIERS = word_set(
    "north south east west northern southern eastern western northeast northwest southeast southwest "
    "central equatorial new upper lower inner outer lesser latin democratic vice deputy anti non pre post "
    "minus half semi table beach"
)
# Words that say what kind of thing a name is, and can be left out: Pacific, Pacific Ocean.
KINDS = word_set(
    "river lake sea ocean bay gulf strait mount mountain mountains island islands isle desert valley "
    "canal county province region state republic kingdom empire dynasty family tribe people language "
    "company corporation incorporated limited group motor motors records studios pictures brothers club "
    "fc team band party church university college stadium racecourse airport award awards prize film "
    "movie music novel series show magazine disease syndrome gland muscle bone tree period era "
    "area surname section"
)
# Heads of many names, which say too little alone.
COMMON_HEADS = KINDS | word_set(
    "city town states union nations war day house park street road square bridge tower hall palace castle "
    "school museum station cup league games act united man great"
)
GENERATIONS = word_set("junior senior")
NEGATIONS = word_set("not never neither nor isnt wasnt arent werent dont doesnt didnt cannot cant unlike")
APPROXIMATIONS = word_set("approximately roughly nearly almost circa c ca some least age aged ad ce")

SHORT_FORMS = {month[:3]: month for month in MONTHS if month != "january"} | {
    "sept": "september",
    "st": "saint",
    "mt": "mount",
    "dr": "doctor",
    "jr": "junior",
    "sr": "senior",
    "bros": "brothers",
    "inc": "incorporated",
    "ltd": "limited",
    "corp": "corporation",
    "vs": "versus",
    "km": "kilometres",
    "cm": "centimetres",
    "kg": "kilograms",
    "ft": "feet",
    "foot": "feet",
    "lb": "pounds",
    "lbs": "pounds",
    "hrs": "hours",
    "bce": "bc",
    "gray": "grey",
}

SAME_COUNTRY = (
    ("United States", "United States of America", "USA", "US"),
    ("United Kingdom", "UK"),
    ("Soviet Union", "USSR"),
)

# Short given names that do not begin the name they stand for.
NICKNAMES = {
    short: full
    for full, shorts in {
        "andrew": "andy",
        "anthony": "tony",
        "charles": "charlie chuck",
        "david": "dave",
        "edward": "eddie ted",
        "elizabeth": "liz betty beth",
        "henry": "harry hank",
        "james": "jim jimmy",
        "john": "jack johnny",
        "joseph": "joe joey",
        "katherine": "kate katie kathy",
        "margaret": "maggie peggy",
        "michael": "mike mick",
        "nicholas": "nick",
        "richard": "dick rick",
        "robert": "bob bobby",
        "stephen": "steve",
        "thomas": "tom tommy",
        "william": "bill billy",
    }.items()
    for short in shorts.split()
}
