import gzip
import os
import threading

import pytest

from nodemanager.files.tables import Table
from nodemanager.model.errors import InputError
from nodemanager.settings.catalog import read_catalog
from nodemanager.settings.schema import Size
from tests.settings.samples import CATALOG, changed, write

SIZES = {
    "c7i.large": Size(cpus=2, cores=1, memory=4096, price=0.08925),
    "g6.xlarge": Size(cpus=4, cores=2, memory=16384, gpus=1, scratch="250GB", price=1.612),
}
HEADER, BODY = CATALOG.split("\n", 1)
GERMAN = CATALOG.replace(",", ";").replace(";0.", ";0,").replace(";1.", ";1,")

FORMS = {
    "clean": CATALOG,
    "gzip": gzip.compress(CATALOG.encode()),
    "bom": CATALOG.encode("utf-8-sig"),
    "utf-16 with tabs": CATALOG.replace(",", "\t").encode("utf-16"),
    "gzipped utf-16": gzip.compress(CATALOG.encode("utf-16")),
    "crlf": CATALOG.replace("\n", "\r\n"),
    "cr": CATALOG.replace("\n", "\r"),
    "no last newline": CATALOG.strip(),
    "bars": CATALOG.replace(",", "|").replace("\n", "|\n"),
    "decimal commas": GERMAN,
    "decimal commas with tabs": GERMAN.replace(";", "\t"),
    "decimal commas in quotes": CATALOG.replace("0.08925", '"0,08925"').replace("1.612", '"1,612"'),
    "thousands": CATALOG.replace("16384", '"16,384"'),
    "german thousands": GERMAN.replace("16384", "16.384"),
    "units": CATALOG.replace("4096", "4G").replace("16384", "16 GB").replace("250", "250GiB"),
    "whole numbers as floats": CATALOG.replace(",2,", ",2.0,"),
    "currency": CATALOG.replace("1.612", "$1.612"),
    "letter case": HEADER.upper().replace("_", " ") + "\n" + BODY,
    "blanks": CATALOG.replace(",", " , "),
    "quotes": "".join('"' + line.replace(",", '","') + '"\n' for line in CATALOG.splitlines()),
    "blank rows": CATALOG.replace("\n", "\n\n,,,,,,\n"),
    "title": "Preise, März; 2025\nsep=,\n\n".encode("cp1252") + CATALOG.encode(),
    "comment": CATALOG + "# c5.large,2,1,4096,0,0,0.085\n",
    "repeated header": CATALOG + HEADER,
    "notes": CATALOG.replace("\n", ',"one\ntwo"\n').replace('price,"one\ntwo"', "price,note"),
    "empty optional cells": CATALOG.replace(",0,0,", ",,,"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_catalog_reads_the_same(tmp_path, form):
    assert read_catalog(write(tmp_path, FORMS[form], "sizes.csv")) == SIZES


def test_a_catalog_may_have_the_extra_columns(tmp_path):
    text = "name,cpus,memory_mib,gpus,price,gpu_type,spot_price,features\ng,4,4096,1,2,l4,0.5,a b\n"
    size = read_catalog(write(tmp_path, text))["g"]
    assert (size.gpu_type, size.spot_price, size.features) == ("l4", 0.5, ("a", "b"))


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("1.612", "0", ":3: price: '0.0' will not do: must be more than 0"),
        ("1.612", "", ":3: price is empty"),
        ("1.612", "nan", ":3: price is 'nan'"),
        ("1.612", "1,612", ":3: has 8 cells"),
        (",1.612", "", ":3: has 6 cells"),
        ("xlarge,4", "xlarge,4.5", ":3: cpus is '4.5': write a whole number"),
        ("xlarge,4", "xlarge,-4", ":3: cpus is '-4'"),
        ("16384", "16 bananas", ":3: memory_mib is '16 bananas'"),
        ("g6.xlarge", "c7i.large", ":3: size 'c7i.large' is listed twice"),
        ("g6.xlarge", "\n\ng6 xlarge", ":5: 'g6 xlarge' will not do"),
        ("g6.xlarge", "Total", ":3: this row sums up"),
        ("price", "cost", ":1: the header lacks price"),
        ("gpus", "gpu", ":1: unknown column 'gpu'; did you mean `gpus`?"),
        ("cores", "CPUs", ":1: column 'cpus' is there twice"),
        (HEADER, "", ": has no header line"),
        (BODY, "", ": lists no size"),
    ],
)
def test_a_bad_catalog_names_the_line_and_the_cause(tmp_path, old, new, words):
    with pytest.raises(InputError) as caught:
        read_catalog(write(tmp_path, changed(CATALOG, old, new), "sizes.csv"))
    assert f"sizes.csv{words}" in str(caught.value)


def numbers(tmp_path, text):
    return [row.number("b") for row in Table(write(tmp_path, text), ["a", "b"])]


def test_other_numbers_settle_what_a_comma_means(tmp_path):
    assert numbers(tmp_path, "a\tb\nx\t1,024\ny\t0,5\n") == [1.024, 0.5]
    assert numbers(tmp_path, "a\tb\nx\t1,024\ny\t0.5\n") == [1024, 0.5]
    assert numbers(tmp_path, "a;b\nx;1.024\ny;1.000.000,5\nz;0,5\n") == [1024, 1000000.5, 0.5]
    with pytest.raises(InputError, match=r":2: b is '1,024': that is ambiguous; write 1024 or 1\.024"):
        numbers(tmp_path, "a\tb\nx\t1,024\n")


def test_a_quote_between_bars_is_text(tmp_path):
    assert numbers(tmp_path, 'a|b\n"open|1\nnext|2\n') == [1, 2]


def test_a_quote_left_open_swallows_no_rows(tmp_path):
    with pytest.raises(InputError, match=":2: a quote"):
        numbers(tmp_path, 'b,a\n1,"open\n2,next\n')


def test_the_layout_that_matches_is_reported(tmp_path):
    assert Table(write(tmp_path, "X,Y\n"), ("a", "b"), ("x", "y")).layout == ("x", "y")


def test_rows_arrive_before_a_pipe_has_ended(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    first_seen = threading.Event()

    def produce():
        with pipe.open("w") as stream:
            print("a,b\n" + "x,1\n" * 20_000, file=stream, flush=True)
            print(f"y,{int(first_seen.wait(60))}", file=stream)

    threading.Thread(target=produce).start()
    for row in Table(pipe, ["a", "b"]):
        first_seen.set()
        assert row.integer("b") == 1
    assert row.text("a") == "y"


def memories(tmp_path, text):
    return [row.mib("b") for row in Table(write(tmp_path, text), ["a", "b"], whole=["b"])]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a;b\nx;12.000\ny;1.500\n", [12000, 1500]),
        ("a;b\nx;12.000\n", [12000]),
        ("a;b\n0.5;12.000\ny;1.500\n", [12000, 1500]),
        ('a,b\nx,"12,000"\ny,"1,500"\n', [12000, 1500]),
        ("a,b\nx,512.000\ny,4096.000\n", [512, 4096]),
    ],
)
def test_three_zeros_are_thousands_or_decimals_as_the_file_shows(tmp_path, text, expected):
    assert memories(tmp_path, text) == expected


def test_a_catalog_with_semicolons_and_decimal_points_reads_thousands_alike(tmp_path):
    text = "name;cpus;memory_mib;price\na;1;1.500;0.05\nb;4;12.000;0.25\n"
    assert [size.memory for size in read_catalog(write(tmp_path, text)).values()] == [1500, 12000]


def test_thousands_that_nothing_settles_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"b is '12\.000': that is ambiguous; write 12000 or 12"):
        memories(tmp_path, "a,b\nx,12.000\n")
    with pytest.raises(InputError, match=r"b is '3\.600': that is ambiguous; write 3600 or 3,600"):
        numbers(tmp_path, "a;b\nx;3.600\n")


def test_a_whole_numbers_thousands_settle_those_of_other_columns(tmp_path):
    [row] = Table(write(tmp_path, "a;b\n3.600;1.500\n"), ["a", "b"], whole=["b"])
    assert row.number("a") == 3600
