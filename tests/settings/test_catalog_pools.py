"""Pools with `catalog`, as the offline commands load them."""

import pytest
import yaml

from nodemanager import clouds, configuration
from nodemanager.model.errors import InputError
from nodemanager.policy.offers import CATALOG_TEMPLATES, make_offers
from nodemanager.schedulers.slurm.templates import Templates
from tests.support.catalogs import ROWS, answer, catalog_config, save

X86 = ["a.large", "a.small", "b.small", "g.large"]


@pytest.fixture
def write(tmp_path):
    def written(clouds=None, **pool):
        config = catalog_config(tmp_path, **pool) | ({"clouds": clouds} if clouds else {})
        (path := tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
        return path

    save(tmp_path)
    return written


def sizes(path):
    return configuration.load(path).pools["cpu"].sizes


@pytest.mark.parametrize(
    ("catalog", "names"),
    [
        ({}, X86),
        (None, X86),
        ({"match": "A.*"}, ["a.large", "a.small"]),
        ({"match": ["a.*", "g.*"], "exclude": "*.small"}, ["a.large", "g.large"]),
        ({"max_cpus": 2}, ["a.small", "b.small"]),
        ({"architecture": "AMD64"}, X86),
        ({"architecture": "aarch64"}, ["arm.small"]),
    ],
)
def test_the_keys_select_from_the_saved_catalog_with_no_warning(write, capsys, catalog, names):
    assert list(sizes(write(catalog=catalog))) == names
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    ("stated", "shares"),
    [("5%", [0.05, 0.05, 0.05, 0.2]), ({"*.large": 0.1, "a.*": "1%"}, [0.1, 0.01, None, 0.2])],
)
def test_interruptions_fill_in_where_the_cloud_states_none(write, stated, shares):
    assert [size.interruptions for size in sizes(write(catalog={"interruptions": stated})).values()] == shares


@pytest.mark.parametrize(
    ("pool", "words"),
    [
        ({"sizes": {"a": {"cpus": 1, "memory": "1GiB", "price": 1}}}, "pools.cpu: has both"),
        ({"catalog": {"match": "z*"}}, "catalog.match: no priced size in the cloud's catalog matches 'z*'"),
        ({"catalog": {"match": []}}, "catalog.match: needs at least 1"),
        ({"catalog": {"exclude": "*"}}, "catalog.exclude: leaves none"),
        ({"catalog": {"match": "arm.*"}}, "or use arm64"),
        ({"catalog": {"max_cpus": 1}}, "catalog.max_cpus: the smallest size that matches has 2 CPUs"),
        ({"catalog": {"architecture": "sparc"}}, "write x86_64 or arm64"),
        ({"catalog": {"mach": "a*"}}, "did you mean `match`?"),
        (
            {"catalog": {"interruptions": "often"}},
            "catalog.interruptions: 'often' will not do: write a share",
        ),
        (
            {"catalog": {"interruptions": {"a*": 5}}},
            "catalog.interruptions.a*: '5.0' will not do: must be less",
        ),
        ({"catalog": "sizes.csv"}, "catalog: write `key: value` lines"),
        ({"clouds": {"site": {"provider": "openstack"}}}, "catalog: the openstack provider has no prices"),
    ],
)
def test_a_mistake_gets_one_line_with_its_place_and_cure(write, cli, pool, words):
    outcome = cli("check", "-c", path := write(**pool))
    (line,) = outcome.err.splitlines()
    assert outcome.status == 2 and f"{path}:" in line and words in line


def test_a_pool_needs_sizes_or_a_catalog(tmp_path):
    config = catalog_config(tmp_path)
    del config["pools"]["cpu"]["catalog"]
    with pytest.raises(InputError, match=r"^pools.cpu: needs `sizes`, or `catalog: \{\}`[^\n]*$"):
        configuration.from_mapping(config)


def test_one_idle_pattern_of_several_and_a_minimum_that_has_become_too_dear_are_warnings(write):
    path = write(catalog={"match": ["a.*", "z.*"]}, min_nodes=2, max_price_per_hour=0.15)
    pattern, minimum = configuration.load_with_warnings(path)[1]
    assert "'z.*' gives the pool no size" in pattern and "fewer nodes are kept" in minimum


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[:100],
        lambda text: "[]",
        lambda text: text.replace("us-east-1", "eu-west-1"),
        lambda text: text.replace("0.11", "NaN"),
        lambda text: text.replace("0.11", "-1"),
        lambda text: text.replace("8192", '"lots"'),
    ],
)
def test_a_damaged_or_foreign_saved_catalog_counts_as_none(write, tmp_path, capsys, damage):
    saved = tmp_path / "catalog-site.json"
    saved.write_text(damage(saved.read_text()))
    found = sizes(write())
    assert "c5.large" in found and not found.keys() & {"a.small", "c7g.large"}
    assert "Libcloud's list of 20" in capsys.readouterr().err


@pytest.mark.parametrize("markets", ["[on_demand]", "[spot, on_demand]", "[spot]"])
@pytest.mark.parametrize("provider", ["ec2", "gce", "azure"])
def test_the_starter_files_work_offline_on_a_fresh_machine(cli, tmp_path, provider, markets):
    text = clouds.provider(provider).example.read_text().replace("/var/lib/nodemanager", "state")
    (config := tmp_path / "config.yaml").write_text(f"{text}    markets: {markets}\n")
    (queue := tmp_path / "queue.csv").write_text("cpus,memory_mib,gpus\n4,8000,0\n")
    trace = tmp_path / "trace.csv"
    trace.write_text("id,submit,runtime,cpus,memory_mib,gpus,time_limit\n1,0,60,4,8000,0,\n")
    commands = [["check"], ["plan", "--queue", queue, "--json"], ["simulate", trace, "--json"]]
    checked, planned, simulated = outcomes = [cli(*command, "-c", config) for command in commands]
    assert [(each.status, each.err.count("Libcloud's list of 20")) for each in outcomes] == [(0, 1)] * 3
    assert "is valid" in checked.out and len(planned.json["launches"]) == 1 and simulated.json["cost"] > 0
    assert not (tmp_path / "state").exists()


def test_a_whole_region_needs_few_templates(tmp_path):
    offers = make_offers(configuration.from_mapping(catalog_config(tmp_path, limits={"max_nodes": 5000})))
    with_templates = [offer for offer in offers if offer.templates]
    assert len(offers) > 400 and len(with_templates) < len(offers) / 2
    assert sum(offer.templates for offer in offers) <= CATALOG_TEMPLATES
    by_key = {offer.key: offer for offer in with_templates}
    for offer in (offer for offer in offers if not offer.templates):
        better, has = by_key[offer.dominator], offer.machine.capacity
        assert better.price <= offer.price and better.machine.scratch_mib >= offer.machine.scratch_mib
        larger = better.machine.capacity
        assert larger.cpus >= has.cpus and larger.memory_mib >= has.memory_mib and larger.gpus >= has.gpus


def test_another_type_of_gpu_or_another_market_dominates_nothing(write, tmp_path):
    other_gpu = ROWS[-1]._replace(name="h.large", gpu_type="a100", price=2.0, spot_price=0.9)
    save(tmp_path, answer([*ROWS, other_gpu], b_small={"spot_price": 0.02}))
    offers = make_offers(configuration.load(write(markets=["spot", "on_demand"])))
    assert [offer.key[1:] for offer in offers if not offer.templates] == [("b.small", False)]


def test_a_price_is_no_part_of_a_templates_name(write, tmp_path):
    def names():
        (offer,) = make_offers(configuration.load(write(catalog={"match": "a.small"})))
        return offer.weight, Templates(None, "lab").names(offer)

    weight, before = names()
    save(tmp_path, answer(a_small={"price": 0.2}))
    assert names() == (weight + 100, before)


def test_what_sizes_prints_loads_as_the_sizes_that_the_catalog_gives(write, cli, tmp_path, monkeypatch):
    new = answer(a_small={"price": 0.2})
    monkeypatch.setattr("nodemanager.clouds.ec2.driver.Ec2.catalog", lambda _: new)
    printed = cli("sizes", "--architecture", "amd64", "-c", write()).out
    assert "\na.small,2,1,8192,0,0,0.2,x86_64,,0.03,\n" in printed
    assert sizes(write())["a.small"].price == 0.1, "only the daemon saves"
    save(tmp_path, new)
    (tmp_path / "sizes.csv").write_text(printed)
    assert sizes(write()) == sizes(write(catalog=None, sizes="sizes.csv"))
