"""Input that is too large, too deep or not text is refused, and the message says which."""

import gzip
import re

import pytest

from nodemanager import configuration
from nodemanager.configuration import load
from nodemanager.files.text import MAX_LINE_CHARS, MAX_SETTINGS_BYTES, read_lines
from nodemanager.model.errors import InputError
from nodemanager.settings.document import MAX_DEPTH, read_document
from tests.settings.samples import CATALOG, CONFIG, write

LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(20))
CHAIN = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(500))
PADDED = (CONFIG + "#" * 999 + "\n").encode() * (MAX_SETTINGS_BYTES // 1000)

REFUSED = {
    "aliases": (LAUGHS, "aliases expanded"),
    "text by aliases": (f"a: &a {'x' * 10**6}\nb: [{'*a, ' * 5000}]", ":2: .* 16,000,000 characters"),
    "keys by aliases": (f"a: &a\n  ? {'x' * 10**6}\n  : 1\nb: [{'*a, ' * 5000}]", ":4: .* characters"),
    "text by merges": (f"a: &a {{k: {'x' * 10**6}}}\nb: [{'{<<: *a}, ' * 5000}]", ":2: .* characters"),
    "escaped zero byte": (CONFIG + '    boot: {before_join: "\\0"}', ":16: .* zero byte"),
    "nesting": ("a: " + "[" * 100_000, "nesting"),
    "nesting by aliases": (CHAIN, "nesting"),
    "alias to itself": ("a: &a [*a]", "no complete anchor"),
    "size": (PADDED, "limit of 4 MiB"),
    "size unpacked": (gzip.compress(PADDED), "limit of 4 MiB"),
    "line": ("a: " + "x" * MAX_LINE_CHARS, ":1: the line is over the limit"),
    "cut gzip": (gzip.compress(CONFIG.encode())[:-20], "cut short"),
    "spreadsheet": (b"PK\x03\x04rest", "spreadsheet"),
    "binary": (b"\x7fELF\x02\x00\x00", "not text"),
    "control character": (CONFIG + "\x1b", ":16: holds the control character"),
    "cut utf-16": (CONFIG.encode("utf-16")[:-1], "UTF-16"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_refusal_names_the_cause(tmp_path, case):
    content, words = REFUSED[case]
    with pytest.raises(InputError, match=words):
        load(write(tmp_path, content))


def test_nesting_up_to_the_limit_is_read(tmp_path):
    assert str(read_document(write(tmp_path, "[" * MAX_DEPTH + "]" * MAX_DEPTH)).data).count("[") == MAX_DEPTH


def test_a_gzip_bomb_is_refused_near_its_start(tmp_path):
    gibibyte = gzip.compress((b"0" * 1023 + b"\n") * 2**14) * 64
    read = 0
    with pytest.raises(InputError, match="200 times its size"):
        for line in read_lines(write(tmp_path, gibibyte)):
            read += len(line)
    assert read < 2**26


def test_a_missing_file_or_a_folder_is_named(tmp_path):
    with pytest.raises(InputError, match="absent: cannot be read: No such file"):
        load(tmp_path / "absent")
    with pytest.raises(InputError, match="Is a directory"):
        load(tmp_path)


def with_pools(count, pool):
    return CONFIG + f"  p: &p {pool}\n" + "".join(f"  p{number}: *p\n" for number in range(count))


def test_a_catalog_counts_once_for_each_pool_that_names_it(tmp_path):
    write(tmp_path, CATALOG + "".join(f"s{n},2,1,4096,0,0,1\n" for n in range(1000)), "sizes.csv")
    text = with_pools(200, "{cloud: aws, launch: {image: ami-0123456789abcdef0}, sizes: sizes.csv}")
    with pytest.raises(InputError, match=r"yaml:16: pools.p98.sizes: .* over 100,000 sizes"):
        load(write(tmp_path, text))


def test_the_search_for_mistakes_ends_once_there_are_plenty(tmp_path, monkeypatch):
    searches = []
    monkeypatch.setattr(configuration, "suggest", lambda *arguments: searches.append(arguments))
    with pytest.raises(InputError, match="fix these first"):
        load(write(tmp_path, with_pools(5000, "{cloud: nowhere}")))
    assert len(searches) < 500


def test_a_command_that_needs_only_state_dir_refuses_deep_nesting_too(tmp_path, cli):
    outcome = cli("status", "-c", write(tmp_path, "state_dir: " + "[" * 5000))
    assert outcome.status == 2
    assert re.search("config.yaml:1: .*nesting", outcome.err)
