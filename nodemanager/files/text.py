"""Files as people save them, as lines of text: compressed or not, in any usual encoding, of bounded size."""

import codecs
import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from nodemanager.model.errors import InputError

MIB = 2**20
MAX_SETTINGS_BYTES = 4 * MIB
MAX_TABLE_BYTES = 4096 * MIB
MAX_LINE_CHARS = MIB
MAX_GZIP_RATIO = 200
"""Job histories shrink about tenfold. Only a file of endless repeats comes near this."""

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_OTHER_FORMATS = {
    b"PK\x03\x04": "a zip archive or a spreadsheet",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"\xfd7zXZ": "compressed with xz",
    b"BZh91AY": "compressed with bzip2",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
}


def _as_windows_text(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error("nodemanager-cp1252", _as_windows_text)


def read_lines(path: Path, max_bytes: int = MAX_TABLE_BYTES) -> Iterator[str]:
    """Each line, ending in a plain newline whatever the file uses. Reads once, so a pipe will do."""
    try:
        with ExitStack() as stack:
            stored = stack.enter_context(path.open("rb"))
            if path.stat().st_size > max_bytes:
                raise _too_large(path, max_bytes)
            yield from _decoded(path, stored, max_bytes, stack)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path}: the gzip data is damaged or cut short; copy the file again") from error
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from error
    except UnicodeError as error:
        raise InputError(f"{path}: begins as UTF-16 or UTF-32 but is not; save it as UTF-8") from error
    except ValueError as error:
        raise InputError(f"{str(path)!r} is not a usable file name") from error


def read_text(path: Path) -> str:
    """The whole of a small file, such as a configuration."""
    return "".join(read_lines(path, MAX_SETTINGS_BYTES))


def quoted(value: object) -> str:
    """A value from a file, short and harmless enough for a message."""
    text = str(value)
    return repr(text if len(text) <= 60 else text[:57] + "...")


def _decoded(path: Path, stored: io.BufferedReader, max_bytes: int, stack: ExitStack) -> Iterator[str]:
    packed = stored.peek(2).startswith(b"\x1f\x8b")
    source = stack.enter_context(gzip.GzipFile(fileobj=stored)) if packed else stored
    encoding = _encoding(path, source.peek(8)[:8])
    errors = "nodemanager-cp1252" if encoding == "utf-8-sig" else "strict"
    text = stack.enter_context(io.TextIOWrapper(source, encoding, errors))
    size, next_check, number = 0, 8 * MIB, 0
    while line := text.readline(MAX_LINE_CHARS + 1):
        size += len(line)
        number += 1
        if size > max_bytes:
            raise _too_large(path, max_bytes)
        if len(line) > MAX_LINE_CHARS:
            raise InputError(f"{path}:{number}: the line is over the limit of {MAX_LINE_CHARS:,} characters")
        if "\0" in line:
            raise InputError(f"{path}:{number}: holds a zero byte, so it is not text; save it as UTF-8")
        if packed and size > next_check:
            next_check += MIB
            if stored.seekable() and size > MAX_GZIP_RATIO * stored.tell():
                raise InputError(f"{path}: unpacks to over {MAX_GZIP_RATIO} times its size, the limit")
        yield line


def _encoding(path: Path, start: bytes) -> str:
    for magic, kind in _OTHER_FORMATS.items():
        if start.startswith(magic):
            raise InputError(f"{path}: is {kind}; save it as plain text, or compress it with gzip")
    for mark, encoding in _MARKS.items():
        if start.startswith(mark):
            return encoding
    zeros = [byte == 0 for byte in start[:4]]
    if zeros == [False, True, False, True]:
        return "utf-16-le"
    return "utf-16-be" if zeros == [True, False, True, False] else "utf-8-sig"


def _too_large(path: Path, max_bytes: int) -> InputError:
    return InputError(f"{path}: is over the limit of {max_bytes // MIB:,} MiB for this kind of file")
