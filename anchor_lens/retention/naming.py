"""Step numbers in the names of files, folders and revisions."""

import re

_LABELLED = re.compile(
    r"(?<![a-z])(?:step|checkpoint|ckpt|iter|iteration|completion)s?[-_ ]?"
    r"(\d{1,3}(?:[_, ]\d{3})+|\d{1,15}(?:\.\d+(?=[km]))?)([km]?)(?![a-z\d]|[.,]\d)"
)
_BARE = re.compile(r"(\d{1,15})()(?:\.[a-z]+)*")
_MULTIPLES = {"": 1, "k": 1000, "m": 1_000_000}


def step_in(name: str) -> int | None:
    """1000 in `checkpoint-1000`, `step1k`, `1000.jsonl`, `completions_01000.parquet` and `step1000-tokens4B`."""
    found = _LABELLED.search(name.lower()) or _BARE.fullmatch(name.lower())
    return round(float(re.sub("[_, ]", "", found[1])) * _MULTIPLES[found[2]]) if found else None
