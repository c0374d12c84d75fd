"""The closed classes of English words that the rules lean on."""


def word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


ARTICLES = word_set("a an the")
QUESTION_WORDS = word_set("who whom whose what which when where why how")
AUXILIARIES = word_set(
    "am is are was were be been being do does did has have had can could will would shall should may might must"
)
PREPOSITIONS = word_set(
    "about above across after against along among around as at before behind below beneath between by "
    "during for from in inside into like near of off on onto out over per since through throughout to "
    "toward towards under until up upon via with within without"
)
PRONOUNS = word_set(
    "i me my you your he him his she her it its we our they them their this that these those there 's "
    "i'm i'd i've i'll you're they're"
)
CONNECTIVES = word_set(
    "and or but nor so if than then because while although though however also both either not very just"
)
FUNCTION_WORDS = ARTICLES | QUESTION_WORDS | AUXILIARIES | PREPOSITIONS | PRONOUNS | CONNECTIVES

MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
NUMBER_WORDS = dict(
    zip(
        "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen "  # noqa: SIM905
        "sixteen seventeen eighteen nineteen twenty thirty forty fifty sixty seventy eighty ninety".split(),
        [*range(20), *range(20, 100, 10)],
        strict=True,
    )
)
SCALES = {"hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}

NAME_PARTICLES = word_set("de del della der des di du da dos van von le la el al bin ibn ben y et")
TITLES = word_set(
    "mr mrs ms dr sir dame lord lady king queen prince princess emperor empress pope president senator "
    "general captain admiral professor saint st rev"
)
NATIONALITIES = word_set(
    "african american arab asian australian austrian belgian brazilian british canadian chinese danish "
    "dutch egyptian english european french gaelic german greek indian irish italian japanese korean "
    "mexican norwegian persian polish portuguese roman russian scottish spanish swedish swiss turkish welsh"
)
ABBREVIATIONS = word_set("mr mrs ms dr st mt ft jr sr vs prof rev gen lt col capt sgt bros co vol approx")

# Words that frame a question or an answer without being what it is about.
FRAMING_WORDS = word_set(
    "called known named name names referred refers refer termed term titled considered located found "
    "situated based used made given said means mean meaning answer question according such some any other "
    "many much most more several various often commonly typically generally usually mainly primarily "
    "originally currently actually approximately probably maybe perhaps likely widely officially "
    "specifically including include includes sure think believe sorry know don't isn't only same each "
    "here type kind sort come comes came take takes took get gets got became become well"
)
STOP_WORDS = FUNCTION_WORDS | FRAMING_WORDS
