"""Tables as CSV, Markdown and LaTeX, in each of which a user's text stays text."""

import re
from pathlib import Path
from typing import Any

import pandas as pd

from anchor_lens.display import printable
from anchor_lens.store import replace_file

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")
_NUMBER = re.compile(r"[-+](\d+([.,]\d+)*|\.\d+)([eE][-+]?\d+)?%?", re.ASCII)
# A parenthesis is special only after a square bracket, where it would make a link.
_MARKDOWN_SPECIAL = re.compile(r"([\\`*_|<>&$~\[]|(?<=\])\()")
_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*"},  # after \\ they would be read as its option
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "−": "$-$",
}


def to_csv(table: pd.DataFrame) -> bytes:
    """Return a table as CSV. Text that a spreadsheet would run as a formula gets an apostrophe: `=1+1` is `'=1+1`."""

    def as_text(cell: Any) -> Any:
        is_formula = isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) and not _NUMBER.fullmatch(cell)
        return f"'{cell}" if is_formula else cell

    safe = table.copy()
    for name in table.select_dtypes(exclude=["number", "bool"]):
        safe[name] = table[name].map(as_text)
    # A cell is quoted only for the characters that end a row, so both kinds of line break must be among them.
    return safe.rename(columns=as_text).to_csv(index=False, float_format="%.9g", lineterminator="\r\n").encode()


def write_table(table: pd.DataFrame, path: Path) -> None:
    """Write a table as CSV, JSON Lines or Parquet, by the path's suffix."""
    if path.suffix == ".csv":
        replace_file(path, to_csv(table))
    elif path.suffix == ".jsonl":
        replace_file(path, table.to_json(orient="records", lines=True, force_ascii=False).encode())
    else:
        replace_file(path, table.to_parquet(index=False))


def to_markdown(texts: pd.DataFrame) -> str:
    def line(cells: list[str]) -> str:
        escaped = [_MARKDOWN_SPECIAL.sub(r"\\\1", _one_line(cell)) for cell in cells]
        return f"| {' | '.join(escaped)} |\n"

    header = line(list(texts.columns))
    rule = "|---" * texts.shape[1] + "|\n"
    body = "".join(map(line, texts.to_numpy().tolist()))
    return header + rule + body


def to_latex(texts: pd.DataFrame) -> str:
    """Return a table of texts as a `tabular` for the package booktabs."""

    def line(cells: list[str]) -> str:
        escaped = [_one_line(cell).translate(str.maketrans(_LATEX)) for cell in cells]
        return " & ".join(escaped) + " \\\\\n"

    alignment = "l" * texts.shape[1]
    header = line(list(texts.columns))
    body = "".join(map(line, texts.to_numpy().tolist()))
    return f"\\begin{{tabular}}{{{alignment}}}\n\\toprule\n{header}\\midrule\n{body}\\bottomrule\n\\end{{tabular}}\n"


def _one_line(cell: str) -> str:
    return printable(" ".join(cell.split()))


def readable(detection: pd.DataFrame) -> pd.DataFrame:
    """Return the table of detectors as text, with AUCs in points and their intervals: `81.2 [78.0, 84.1]`."""

    def points(name: str, sign: str = "") -> list[str]:
        rows = (100 * detection[[name, f"{name}_low", f"{name}_high"]]).to_numpy()
        texts = []
        for value, low, high in rows:
            text = "" if pd.isna(value) else f"{value:{sign}.1f} [{low:{sign}.1f}, {high:{sign}.1f}]"
            texts.append(text.replace("-", "−"))
        return texts

    columns = {
        "Model": detection["model"],
        "Dataset": detection["dataset"],
        "Method": detection["method"],
        "AUC": points("auc"),
        "Within relation": points("auc_within_relation"),
        "Less the probe's": points("difference", "+"),
        "Calibration error": detection["calibration_error"].map("{:.3f}".format),
        "Passes": detection["passes"].astype(str),
        "Splits": detection["splits"].astype(str),
    }
    return pd.DataFrame(columns)
