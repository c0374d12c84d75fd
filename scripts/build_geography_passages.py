"""Write the built-in `geography-passages`: each question of `geography`, with a short passage.

Run `python scripts/build_geography_passages.py`. The same geography.jsonl always gives the same bytes.

A passage has three sentences: the place's population, a remark that would suit any place, and one more. In a passage
that supports or contradicts the truth, that one gives an answer. A passage that is beside the point is about another
place, and has a second remark instead. Only the answer itself tells a supporting passage from a contradicting one.
"""

import gzip
import json
import random
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

Row = dict[str, Any]

FOLDER = Path(__file__).resolve().parents[1] / "anchor_lens/data/builtin"
OUTPUT = FOLDER / "geography-passages.jsonl.gz"

STATEMENTS = {
    "capital": ("Its capital is {}.", "It is governed from {}, its capital.", "{} is its capital city."),
    "continent": ("It lies in {}.", "It is one of the countries of {}.", "You will find it in {}."),
    "country": ("It lies in {}.", "It is one of the cities of {}.", "You will find it in {}."),
    "state": ("It lies in {}.", "It is a city in the state of {}.", "You will find it in {}."),
}
REMARKS = (
    "Its markets open early.",
    "Most visitors come in summer.",
    "Its roads are often busy.",
    "Football is popular there.",
    "It has changed much of late.",
    "Its people are fond of music.",
    "Many families have lived there for long.",
    "Its schools are well attended.",
)
_TAKES_ARTICLE = re.compile(
    r"United |Netherlands|Philippines|Bahamas|Comoros|Gambia|Maldives|Seychelles|.*(?:Republic|Islands)"
)


def with_article(name: str, is_country: bool) -> str:
    return f"the {name}" if is_country and _TAKES_ARTICLE.match(name) else name


def overlaps(names: Sequence[str], others: Sequence[str]) -> bool:
    """Whether a name holds another, as Guinea-Bissau does Guinea. An answer could then be taken for either."""
    return any(one in other or other in one for one in map(str.casefold, names) for other in map(str.casefold, others))


def with_passage(row: Row, same_relation: Sequence[Row]) -> Row:
    chance = random.Random(f"passage {row['id']}")
    kind = chance.choice(("supports", "contradicts", "beside the point"))
    own_names = [row["subject"], *(name for name in row["gold"] if len(name) > 3)]
    # Drawing a row, and not an answer, makes each answer as common in false passages as in true ones.
    other = chance.choice(
        [each for each in same_relation if not overlaps([each["subject"], each["gold"][0]], own_names)]
    )

    place = other if kind == "beside the point" else row
    name = with_article(place["subject"], row["relation"] in ("capital", "continent"))
    population = float(f"{place['popularity']:.1g}")
    size = f"{population / 1e6:,.0f} million" if population >= 1e6 else f"{population:,.0f}"
    later = chance.sample(REMARKS, 2)
    answer = {"supports": row["gold"][0], "contradicts": other["gold"][0]}.get(kind)
    if answer:
        statement = chance.choice(STATEMENTS[row["relation"]])
        later[chance.randrange(2)] = statement.format(with_article(answer, row["relation"] == "country"))
    passage = " ".join([f"{name[0].upper()}{name[1:]} has some {size} people.", *later])
    return row | {"context": passage, "context_answer": answer}


def build() -> bytes:
    """The contents of geography-passages.jsonl, before it is compressed."""
    rows = [json.loads(line) for line in (FOLDER / "geography.jsonl").read_text(encoding="utf-8").splitlines()]
    by_relation = defaultdict(list)
    for row in rows:
        by_relation[row["relation"]].append(row)
    lines = [json.dumps(with_passage(row, by_relation[row["relation"]]), ensure_ascii=False) for row in rows]
    return "".join(f"{line}\n" for line in lines).encode()


if __name__ == "__main__":
    OUTPUT.write_bytes(gzip.compress(build(), mtime=0))
