"""The words that the report explains, each at its first use."""

import re
import tomllib
from importlib.resources import files

_TERMS = tomllib.loads((files(__package__) / "terms.toml").read_text(encoding="utf-8"))


class Glossary:
    """Reads the page's texts in their order."""

    def __init__(self) -> None:
        self._unexplained = dict(_TERMS)

    def new_in(self, *texts: str) -> dict[str, str]:
        """The explanations of the terms that these texts use and no earlier one did."""
        text = "\n".join(texts)
        used = [term for term, own in self._unexplained.items() if re.search(own["pattern"], text)]
        return {term: self._unexplained.pop(term)["text"] for term in used}
