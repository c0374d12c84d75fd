"""The words that the report offers to explain, each at its first use."""

import re
import tomllib
from importlib.resources import files

_TERMS = tomllib.loads((files(__package__) / "terms.toml").read_text(encoding="utf-8"))


class Glossary:
    """Remembers which terms are explained already. The template gives it the page's texts in their order."""

    def __init__(self) -> None:
        self._unexplained = dict(_TERMS)

    def new_in(self, *texts: str) -> dict[str, str]:
        """Return the explanations of the terms that these texts use and no earlier text did."""
        text = "\n".join(texts)
        used = [term for term, entry in self._unexplained.items() if re.search(entry["pattern"], text)]
        return {term: self._unexplained.pop(term)["text"] for term in used}
