"""Reads a text file line by line: gzipped or not, in any usual encoding, and within limits on its size."""

import gzip
import io
import math
import re
import zlib
from collections.abc import Iterator
from pathlib import Path

from nodemanager.model.errors import InputError

MIB = 2**20
MAX_SETTINGS_BYTES = 4 * MIB
MAX_TABLE_BYTES = 4096 * MIB
MAX_JSON_BYTES = 1024 * MIB
"""Less than for a table, because JSON is held in memory whole."""
MAX_LINE_CHARS = MIB
MAX_GZIP_RATIO = 200
"""The most that a gzip file may grow. Job histories grow about tenfold; only endless repeats come near."""
BLOCK_BYTES = 32 * 1024
"""The amount decoded at a time, so that memory does not grow with the file."""

# The names without a byte order stand for text that starts with a byte order mark.
_ENCODINGS = [
    *("ascii", "utf_8", "cp1252"),
    *("utf_16", "utf_16_le", "utf_16_be"),
    *("utf_32", "utf_32_le", "utf_32_be"),
]
_NOT_TEXT = "is not text in UTF-8, UTF-16 or Windows-1252; save it as UTF-8"
_GZIP_MAGIC = b"\x1f\x8b"
_OTHER_FORMATS = {
    b"PK\x03\x04": "a zip archive or a spreadsheet",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"\xfd7zXZ": "compressed with xz",
    b"BZh91AY": "compressed with bzip2",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
}


def read_lines(path: Path, max_bytes: int = MAX_TABLE_BYTES) -> Iterator[str]:
    """Yield each line, with a plain newline whatever the file uses. Reads only once, so a pipe will do."""
    return split_lines(path, read_pieces(path, max_bytes))


def read_pieces(path: Path, max_bytes: int = MAX_TABLE_BYTES) -> Iterator[str]:
    """Yield the text in pieces that may end anywhere, for a format whose lines have no limit."""
    try:
        with path.open("rb") as stored:
            if path.stat().st_size > max_bytes:
                raise _too_large(path, max_bytes)
            yield from _unpack(path, stored, max_bytes)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path}: the gzip data is damaged or cut short; copy the file again") from error
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from error
    except ValueError as error:
        raise InputError(f"{str(path)!r} is not a usable file name") from error


def read_text(path: Path) -> str:
    """Return the whole text of a small file, such as a configuration."""
    return "".join(read_lines(path, MAX_SETTINGS_BYTES))


def is_json(start: str) -> bool:
    """Return whether a text that starts so is a JSON object, or a list of them."""
    return bool(re.match(r'\s*(\[\s*)?\{\s*"', start))


def quoted(value: object) -> str:
    """Return a value from a file, shortened and escaped for use in a message."""
    text = str(value)
    return repr(text if len(text) <= 60 else text[:57] + "...")


def _unpack(path: Path, stored: io.BufferedReader, max_bytes: int) -> Iterator[str]:
    """Yield the file's text in pieces, unpacked if it is gzipped, and enforce the limits on its size."""
    packed = stored.peek(2).startswith(_GZIP_MAGIC)
    source = gzip.GzipFile(fileobj=stored) if packed else stored
    for magic, kind in _OTHER_FORMATS.items():
        if source.peek(8).startswith(magic):
            raise InputError(f"{path}: is {kind}; save it as plain text, or compress it with gzip")
    size = 0
    for block in _read_blocks(source):
        text = _decode(path, block)
        size += len(text)
        if size > max_bytes:
            raise _too_large(path, max_bytes)
        if packed and size > 8 * MIB and stored.seekable() and size > MAX_GZIP_RATIO * stored.tell():
            raise InputError(f"{path}: unpacks to over {MAX_GZIP_RATIO} times its size, the limit")
        yield text


def _read_blocks(source: io.BufferedIOBase) -> Iterator[bytes]:
    """Yield blocks that can each be decoded alone: none ends inside a character, or is a short remnant."""
    block = source.read(BLOCK_BYTES)
    while following := source.read(BLOCK_BYTES):
        # In each of our encodings, a block that ends in two bytes below 128 ends with a whole character.
        can_cut = block[-2:].isascii() and len(following) == BLOCK_BYTES
        if can_cut or len(block) > MAX_SETTINGS_BYTES:
            yield block
            block = following
        else:
            block += following
    yield block


def _decode(path: Path, block: bytes) -> str:
    from charset_normalizer import from_bytes  # Imported late, to keep it out of commands that read no file.

    # Tables of numbers look like noise to the library, so no threshold may rule an encoding out.
    matches = from_bytes(block, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False)
    for text in map(str, matches):
        # Almost any bytes pass for UTF-16, but such a misreading loses the line ends, and so whole rows.
        if "\n" in text or b"\n" not in block:
            return text
    raise InputError(f"{path}: {_NOT_TEXT}")


def split_lines(path: Path, pieces: Iterator[str]) -> Iterator[str]:
    """Yield the lines that the pieces make up, and refuse one that is too long or holds a zero byte."""
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    number, unfinished = 1, ""
    for piece in pieces:
        *lines, unfinished = (unfinished + newlines.decode(piece)).split("\n")
        for line in lines:
            yield _checked(path, number, line + "\n")
            number += 1
        _checked(path, number, unfinished)
    if last := unfinished + newlines.decode("", final=True):
        yield last


def _checked(path: Path, number: int, line: str) -> str:
    if len(line) > MAX_LINE_CHARS:
        raise InputError(f"{path}:{number}: the line is over the limit of {MAX_LINE_CHARS:,} characters")
    if "\0" in line:
        raise InputError(f"{path}:{number}: holds a zero byte, so it {_NOT_TEXT}")
    return line


def _too_large(path: Path, max_bytes: int) -> InputError:
    return InputError(f"{path}: is over the limit of {max_bytes // MIB:,} MiB for this kind of file")
