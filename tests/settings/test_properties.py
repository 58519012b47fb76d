"""Whatever a file holds, its reader gives a result or an InputError."""

import gzip
from contextlib import suppress

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from nodemanager import clouds
from nodemanager.configuration import from_mapping, load
from nodemanager.model.errors import InputError
from nodemanager.settings.catalog import read_catalog
from nodemanager.settings.schema import Boot, CatalogFilter, Limits, Policy, Pool, Settings, Size
from tests.settings.samples import CATALOG, CONFIG, write

pytestmark = pytest.mark.slow

AWKWARD = [
    *"\0\t\r\n\"'\\,;|#:&*!%@`{}[]=~-?<²٣\ufeff\u2028\x85",
    *("", "null", "true", "-1", "0", "1e999", "nan", "9" * 5000, "<<: ", "&a ", "*a", "---\n", "~x/y"),
    *('"\\ud800"', '"\\0"', '"\\UFFFFFFFF"', "%YAML 9.9\n", "1,000.5", "4GiB", "http://[", "9" * 400 + "s"),
]
pieces = st.sampled_from(AWKWARD) | st.text(max_size=4)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.just(10**400) | pieces,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(pieces, inner, max_size=3),
    max_leaves=4,
)


@st.composite
def damaged(draw, text):
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(text)))
        text = text[:start] + draw(pieces) + text[start + draw(st.integers(0, 12)) :]
    content = text.encode(draw(st.sampled_from(["utf-8", "utf-8", "utf-16"])))
    content = gzip.compress(content, mtime=0) if draw(st.booleans()) else content
    if draw(st.integers(0, 4)) == 4:
        start = draw(st.integers(0, len(content)))
        content = content[:start] + draw(st.binary(max_size=4)) + content[start + 1 :]
    return content


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("properties")


@pytest.mark.parametrize(("reader", "text"), [(load, CONFIG), (read_catalog, CATALOG)], ids=["yaml", "csv"])
@settings(max_examples=150)
@given(data=st.data())
def test_damaged_files(folder, reader, text, data):
    with suppress(InputError):
        reader(write(folder, data.draw(damaged(text))))


def starter_file(name):
    """Return a provider's starter file, and each of its sections with the class that reads it."""
    provider = clouds.provider(name)
    config = yaml.load(provider.example.read_text(), yaml.CSafeLoader)
    pool = next(iter(config["pools"].values()))
    return config, [
        (config, Settings),
        (config["limits"], Limits),
        (config["clouds"][pool["cloud"]], provider.cloud_settings),
        (pool, Pool),
        (pool.setdefault("launch", {}), provider.launch_settings),
        (pool.setdefault("boot", {}), Boot),
        (pool.setdefault("policy", {}), Policy),
        (pool["catalog"], CatalogFilter) if "catalog" in pool else (next(iter(pool["sizes"].values())), Size),
    ]


@pytest.mark.parametrize("name", clouds.provider_names())
@settings(max_examples=100)
@given(data=st.data(), value=values)
def test_any_value_under_any_key(name, data, value):
    config, sections = starter_file(name)
    section, model = sections[data.draw(st.integers(0, len(sections) - 1))]
    section[data.draw(st.sampled_from([*model.model_fields, "memory_mib"]))] = value
    with suppress(InputError):
        from_mapping(config)


@pytest.mark.parametrize("name", clouds.provider_names())
@pytest.mark.parametrize("value", [10**400, -(10**400), "9" * 400], ids=["huge", "negative", "quoted"])
def test_a_number_too_large_for_a_float_under_every_key(name, value):
    for index, (_, model) in enumerate(starter_file(name)[1]):
        for key in [*model.model_fields, "memory_mib"]:
            config, sections = starter_file(name)
            sections[index][0][key] = value
            with suppress(InputError):
                from_mapping(config)
