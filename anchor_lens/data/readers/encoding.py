"""Turn a file's bytes into text."""

import codecs
import re

from anchor_lens.errors import AnchorLensError

# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}


def decode(data: bytes, origin: str) -> tuple[str, list[str]]:
    """The text with Unix line ends, and a note if its encoding had to be guessed."""
    encoding, guessed = detect(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, "replace").count("\n") + 1
        raise AnchorLensError(
            f"At line {line} of {origin}, the text is not in UTF-8, UTF-16 or Windows-1252 throughout; "
            "save the file as UTF-8."
        ) from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise AnchorLensError(f"{origin} is not a text, Parquet or xlsx file: line {line} holds a null byte.")
    # Files joined end to end keep a byte-order mark at the start of each part.
    text = text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n").replace("\n\ufeff", "\n")
    return text.rstrip("\x1a"), [f"{origin} is not UTF-8 and was read as {encoding}."] if guessed else []


def detect(data: bytes) -> tuple[str, bool]:
    """The encoding of a file that starts with `data`, and whether that is a guess."""
    marked = next((name for mark, name in BYTE_ORDER_MARKS.items() if data.startswith(mark)), None)
    guessed = None if marked else _guess(data)
    return marked or guessed or "utf-8", guessed is not None


def _guess(data: bytes) -> str | None:
    """The encoding of an unmarked file, if there is good reason to think that it is not UTF-8."""
    opening = data[:400]
    even, odd = opening[::2].count(0), opening[1::2].count(0)
    if max(even, odd) > len(opening) / 4 > min(even, odd):
        return "UTF-16BE" if even > odd else "UTF-16LE"
    try:
        data.decode()
    except UnicodeDecodeError:
        is_partly_utf8 = not data.decode(errors="ignore").isascii()
        # Western text has accents here and there. Cyrillic, Greek or Japanese has whole words of high bytes.
        is_other_script = re.search(rb"[\xc0-\xff]{4}|[\x80-\xff]{6}", data)
        return None if is_partly_utf8 or is_other_script else "Windows-1252"
    return None
