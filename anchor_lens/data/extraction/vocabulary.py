"""The closed classes of English words that the rules lean on."""


def word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


ARTICLES = word_set("a an the")
QUESTION_WORDS = word_set("who whom whose what which when where why how")
AUXILIARIES = word_set(
    "am is are was were be been being do does did has have had can could will would shall should may might "
    "must"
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
