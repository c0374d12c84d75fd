"""Step numbers in the names of files, folders and revisions."""

import re


def step_in(name: str) -> int | None:
    """1000 in `checkpoint-1000`, `1000.jsonl`, `completions_01000.parquet` and `stage2-step1000-tokens4B`."""
    found = re.search(r"(?:step|checkpoint|ckpt|iter|completions)s?[-_ ]?(\d{1,15})(?!\d)", name, re.IGNORECASE)
    found = found or re.fullmatch(r"(\d{1,15})(?:\.[a-z]+)*", name, re.IGNORECASE)
    return int(found[1]) if found else None
