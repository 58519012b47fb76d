"""Every encoding that the manual names is read correctly, in very short files and in large ones."""

import gzip
import tracemalloc

import pytest

from nodemanager.files.text import BLOCK_BYTES, MIB, read_lines, read_text
from nodemanager.model.errors import InputError
from tests.settings.samples import CONFIG, write

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
ROW = "4711|ann|2025-03-01T10:00:00|cpu=4,mem=16G|COMPLETED\n"
TEXTS = {
    "empty": "",
    "one letter": "a\n",
    "one key": "a: 1",
    "token with many signs": "_ka+VSp8AMv6fn+\n",
    "short": "user\nJosé\n",
    "signs that only Windows-1252 has": CONFIG + "# “März” costs 5 €\n",
    "declares another encoding": "# -*- coding: koi8-r -*-\n" + CONFIG + "# Größe\n",
    "late accent": ROW * 20_000 + ROW.replace("ann", "José") + ROW,
    "late accent, one byte longer": ROW * 20_000 + ROW.replace("ann", "Renée") + ROW,
}


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("case", TEXTS)
def test_text_is_read_as_it_was_written(tmp_path, case, encoding):
    assert read_text(write(tmp_path, TEXTS[case].encode(encoding))) == TEXTS[case]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("tail", ["\r\n", "😀\r\n" + ROW * 2000], ids=["at the end", "in the middle"])
def test_a_block_may_end_inside_a_character_or_a_line_end(tmp_path, encoding, tail):
    boundary = BLOCK_BYTES // (len("aa".encode(encoding)) - len("a".encode(encoding)))
    for length in range(boundary - 6, boundary + 2):
        text = (ROW * 1000)[:length] + tail
        assert read_text(write(tmp_path, text.encode(encoding))) == text.replace("\r\n", "\n")


@pytest.mark.parametrize("padding", [b"", b"x"])
def test_bytes_of_no_known_encoding_are_refused_not_misread(tmp_path, padding):
    with pytest.raises(InputError, match="is not text in UTF-8, UTF-16 or Windows-1252"):
        read_text(write(tmp_path, ROW.encode() * 100 + b"\x81\n" + padding))


def test_memory_does_not_grow_with_the_file(tmp_path):
    path = write(tmp_path, gzip.compress(ROW.encode() * 150_000))
    read_text(write(tmp_path, "loads the library", "first.txt"))
    tracemalloc.start()
    try:
        assert sum(1 for _ in read_lines(path)) == 150_000
        assert tracemalloc.get_traced_memory()[1] < 2 * MIB
    finally:
        tracemalloc.stop()
