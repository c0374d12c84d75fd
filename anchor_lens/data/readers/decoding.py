"""Decodes bytes strictly, as UTF-8 or as the encoding that the user names. An encoding is never guessed."""

import codecs
import io
from functools import partial

from anchor_lens.errors import AnchorLensError, argument

CHUNK_BYTES = 1 << 16
ENCODING_REMEDY = (
    f"save it as UTF-8, or name its encoding, as in {argument('encoding', 'cp1252')} "
    f"or {argument('encoding', 'utf-16')}"
)
# Unmarked UTF-16 shows a null within this many characters. One further on may be part of what a model wrote.
_OPENING_CHARACTERS = 40


def codec(encoding: str | None) -> str:
    """Return the encoding to read with. Raise if Python has no text encoding of that name."""
    try:
        return io.TextIOWrapper(io.BytesIO(), encoding or "utf-8").encoding
    except LookupError:
        example = argument("encoding", "cp1250")
        raise AnchorLensError(f"There is no text encoding {encoding!r}; give a name as in {example}.") from None


def decode(data: bytes, origin: str, encoding: str | None = None) -> str:
    """Return a whole file's text, with Unix line ends and without byte-order marks."""
    try:
        text = _with_unix_ends(data.decode(codec(encoding)))
    except UnicodeError as error:
        raise _undecodable(_line_of_error(error, data, encoding), origin, encoding) from None
    if "\0" in text:
        line = 1 + text.count("\n", 0, text.index("\0"))
        raise _null_byte(line, origin)
    # Files joined end to end keep a byte-order mark at the start of each part. DOS ends a file with \x1a.
    return text.lstrip("\ufeff").replace("\n\ufeff", "\n").rstrip("\x1a")


def decode_opening(data: bytes, origin: str, encoding: str | None) -> str:
    """Return the text of a file's first bytes, which may stop inside a character."""
    try:
        text = codecs.getincrementaldecoder(codec(encoding))().decode(data)
    except UnicodeError as error:
        raise _undecodable(_line_of_error(error, data, encoding), origin, encoding) from None
    if "\0" in text.lstrip("\0")[:_OPENING_CHARACTERS]:  # a rotated log may open with a run of nulls
        raise _null_byte(1, origin)
    return _with_unix_ends(text).lstrip("\ufeff")


def check_stream(stream: io.BufferedIOBase, origin: str, encoding: str | None) -> None:
    """Raise, naming the line, if the stream cannot be decoded. Stopping inside the last character is no fault."""
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(codec(encoding))(), translate=True)
    line = 1
    stream.seek(0)
    for chunk in iter(partial(stream.read, CHUNK_BYTES), b""):
        state = decoder.getstate()
        try:
            line += decoder.decode(chunk).count("\n")
        except UnicodeError:
            # Decode the chunk again a byte at a time, to count the lines before the fault.
            decoder.setstate(state)
            try:
                for index in range(len(chunk)):
                    line += decoder.decode(chunk[index : index + 1]).count("\n")
            except UnicodeError:
                raise _undecodable(line, origin, encoding) from None


def _with_unix_ends(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _line_of_error(error: UnicodeError, data: bytes, encoding: str | None) -> int:
    """Return the number of the line at which decoding failed, or 1 if the error does not say where."""
    if not isinstance(error, UnicodeDecodeError):
        return 1
    # A codec may have taken the byte-order mark off before it counted.
    mark_length = len(data) - len(error.object)
    text_before = data[: mark_length + error.start].decode(codec(encoding), "replace")
    return 1 + _with_unix_ends(text_before).count("\n")


def _undecodable(line: int, origin: str, encoding: str | None) -> AnchorLensError:
    return AnchorLensError(f"At line {line} of {origin}, the text is not in {encoding or 'UTF-8'}; {ENCODING_REMEDY}.")


def _null_byte(line: int, origin: str) -> AnchorLensError:
    return AnchorLensError(
        f"At line {line} of {origin} there is a null byte, so the file is damaged, is not text or is in UTF-16; "
        f"save it as UTF-8, or name its encoding, as in {argument('encoding', 'utf-16-le')}."
    )
