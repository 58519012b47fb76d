import pytest
import yaml

from nodemanager.configuration import MAX_PROBLEMS_SHOWN, from_mapping, load
from nodemanager.model.errors import InputError
from nodemanager.model.vms import node_name
from nodemanager.settings.names import MAX_CLUSTER_LENGTH
from tests.settings.samples import CATALOG, CONFIG, changed, write

SIZE = "      c7i.large: {cpus: 2, memory: 4GiB, price: 0.089}\n"


def refusal(tmp_path, text):
    with pytest.raises(InputError) as caught:
        load(write(tmp_path, text))
    return str(caught.value).replace(f"{tmp_path}/", "")


def in_pool(line):
    return "    cloud: aws\n", f"    cloud: aws\n    {line}\n"


def test_each_section_has_its_providers_type(tmp_path):
    settings = load(write(tmp_path, CONFIG))
    assert settings.clouds["aws"].region == "us-east-1"
    assert settings.pools["cpu"].launch.image == "ami-0123456789abcdef0"
    assert settings.pools["cpu"].sizes["c7i.large"].memory == 4096
    assert settings.scheduler.type == "slurm"


def test_a_mapping_reads_like_its_file_and_is_left_unchanged(tmp_path):
    data = yaml.safe_load(CONFIG)
    assert from_mapping(data) == load(write(tmp_path, CONFIG))
    assert data == yaml.safe_load(CONFIG)


def test_a_pool_inherits_the_policy_keys_that_it_does_not_set(tmp_path):
    text = changed(CONFIG, *in_pool("policy: {boot_timeout: 1h, max_age: null}"))
    settings = load(write(tmp_path, text))
    policy = settings.pools["cpu"].policy
    assert (policy.idle_grace, policy.boot_timeout, policy.max_age) == (120, 3600, None)
    assert settings.policy.max_age == 86400


def test_an_empty_section_keeps_its_defaults(tmp_path):
    text = changed(CONFIG, *in_pool("boot:")) + "log:\nscheduler:\n"
    assert load(write(tmp_path, text)) == load(write(tmp_path, CONFIG))


def test_paths_are_relative_to_the_file(tmp_path):
    write(tmp_path, CATALOG, "catalog.csv")
    text = changed(CONFIG, "    sizes:\n" + SIZE, "    sizes: catalog.csv\n") + "state_dir: state\n"
    settings = load(write(tmp_path, text))
    assert settings.state_dir == tmp_path / "state"
    assert list(settings.pools["cpu"].sizes) == ["c7i.large", "g6.xlarge"]


def test_inline_sizes_may_use_the_catalogs_spellings(tmp_path):
    text = changed(CONFIG, "memory: 4GiB", "memory_mib: 4096, scratch_gb: 2")
    size = load(write(tmp_path, text)).pools["cpu"].sizes["c7i.large"]
    assert (size.memory, size.scratch) == (4096, 2048)


@pytest.mark.parametrize("word", ["no", "010", "1.10", "1:30", "2024-01-01", "true", "7"])
def test_text_that_yaml_would_convert_stays_as_written(tmp_path, word):
    text = changed(CONFIG, "ami-0123456789abcdef0", word)
    assert load(write(tmp_path, text)).pools["cpu"].launch.image == word


def test_anchors_and_merges_work_and_problems_lead_to_the_anchor(tmp_path):
    text = changed(CONFIG, "  cpu:\n", "  cpu: &base\n") + "  spare:\n    priority: 1\n    <<: *base\n"
    pools = load(write(tmp_path, text)).pools
    assert (pools["spare"].sizes, pools["spare"].priority) == (pools["cpu"].sizes, 1)
    assert "config.yaml:15: pools.spare.sizes.c7i.large.price" in refusal(
        tmp_path, changed(text, "0.089", "0")
    )


def test_the_longest_cluster_name_leaves_node_names_within_60(tmp_path):
    cluster = load(write(tmp_path, changed(CONFIG, "genomics", "c" * MAX_CLUSTER_LENGTH))).cluster
    assert len(node_name(cluster, "t" * 10, 99999)) == 60


@pytest.mark.parametrize(
    ("old", "new", "line", "words"),
    [
        ("idle_grace", "idle_grase", 7, "policy.idle_grase: unknown key; did you mean `idle_grace`?"),
        ("max_nodes", "Max-Nodes", 5, "did you mean `max_nodes`?"),
        ("region", "regoin", 3, "clouds.aws.regoin: unknown key; did you mean `region`?"),
        ("provider", "provder", 3, "clouds.aws.provder: unknown key; did you mean `provider`?"),
        ("image", "imgae", 13, "pools.cpu.launch.imgae: unknown key; did you mean `image`?"),
        ("cpus", "cpu", 15, "did you mean `cpus`?"),
        ("policy:", "boot_timeout: 1m\npolicy:", 6, "it belongs under `policy`"),
        ("policy:", "scheduler: {type: slrum}\npolicy:", 6, "did you mean `slurm`?"),
        ("policy:", "scheduler: {pol: 1s}\npolicy:", 6, "did you mean `poll`?"),
        ("ec2", "ec3", 3, "did you mean `ec2`?"),
        ("provider: ec2, ", "", 3, "clouds.aws.provider: is required"),
        ("cloud: aws", "cloud: asw", 11, "pools.cpu.cloud: there is no 'asw'; did you mean `aws`?"),
        ("  max_nodes: 10", "  max_booting: 10", 4, "limits.max_nodes: is required"),
        ("  max_nodes: 10", "  max_nodes: -1", 5, "at least 0"),
        ("  max_nodes: 10", "  max_nodes: 10\n  max_nodes: 20", 6, "set twice, first on line 5"),
        ("  max_nodes", "\tmax_nodes", 5, "spaces, not tabs"),
        ("cluster: ", "cluster:\u00a0", 2, "no-break space on line 1"),
        ("cluster: ", "```yaml\ncluster: ", 1, "backticks"),
        ("2m", "soon", 7, "such as 90s"),
        ("idle_grace: 2m", "shutdown_windows: [54m]", 7, "never allows an idle shutdown"),
        ("idle_grace: 2m", "shutdown_windows: [54m, 0, 1m]", 7, "never allows an idle shutdown"),
        ("0.089", "0", 15, "price: '0' will not do: must be more than 0"),
        ("0.089", "true", 15, "price: 'true' will not do"),
        ("0.089", "nan", 15, "price: 'nan' will not do"),
        ("0.089", "1,5", 15, "decimal point"),
        ("0.089", "'0,089'", 15, "decimal point"),
        (", price: 0.089", "", 15, "price: is required"),
        ("4GiB", "4", 15, "add a unit"),
        ("4GiB", "4GiB, memory_mib: 4096", 15, "keep one"),
        ("cpus: 2", "cpus: 6, cores: 4", 15, "cores must divide the 6 cpus"),
        ("cpus: 2", "cpus: 8, cores: 4, sockets: 8", 15, "sockets must divide the 4 cores"),
        (*in_pool("boot: {slurmd_conf: MemSpecLimit}"), 12, "Key=value"),
        (*in_pool("boot: {slurmd_conf: state=IDLE}"), 12, "state cannot be set here"),
        (*in_pool("boot: {slurmd_conf: Sockets=2}"), 12, "state the size's `cpus`, `cores` and `sockets`"),
        ("cpus: 2", "cpus: 2, gpu_type: a100", 15, "no GPUs"),
        ("cpus: 2", "cpus: 2, gres: {'a b': 1}", 15, "`name:type`"),
        ("genomics", "Genomics", 1, "lower-case"),
        ("genomics", '"genomics\\n"', 1, "lower-case"),
        ("genomics", "c" * (MAX_CLUSTER_LENGTH + 1), 1, "up to 43"),
        ("genomics", "!!python/name:os.getpid", 1, "tag"),
        ("genomics", "*nothing", 1, "anchor"),
        ("  cpu:", "  cpu$(id):", 10, "letters, digits"),
        ("c7i.large", "c7i large", 15, "letters, digits"),
        ("    sizes:\n" + SIZE, "    sizes: {}\n", 14, "at least 1"),
        ("    sizes:\n" + SIZE, "    sizes: absent.csv\n", 14, "absent.csv: cannot be read"),
        ("policy:", "---\npolicy:", 7, "second document"),
        (*in_pool("features: ['a,b']"), 12, "features.0"),
        (*in_pool("features: [nodemanager=other]"), 12, "set for you"),
        (*in_pool("boot: {conf_server: 'head; reboot'}"), 12, "`host:port`"),
        (*in_pool("markets: [spot]"), 12, "no size has a `spot_price`"),
        (*in_pool("min_nodes: 11"), 12, "limits.max_nodes to be at least 11"),
        (*in_pool("min_nodes: 3\n    max_nodes: 2"), 12, "the pool's max_nodes to be at least 3"),
        (*in_pool("min_nodes: 2\n    max_price_per_hour: 0.1"), 12, "at least 0.178"),
    ],
)
def test_one_mistake_gives_one_line_with_its_place_and_fix(tmp_path, old, new, line, words):
    message = refusal(tmp_path, changed(CONFIG, old, new))
    assert message.startswith(f"config.yaml:{line}: ")
    assert words in message
    assert "\n" not in message


def test_the_floors_of_all_pools_count_together(tmp_path):
    text = (
        changed(changed(CONFIG, *in_pool("min_nodes: 6")), "  cpu:\n", "  cpu: &base\n") + "  more: *base\n"
    )
    assert "pools.more.min_nodes: needs limits.max_nodes to be at least 12" in refusal(tmp_path, text)


def test_a_provider_may_refuse_a_pools_markets(tmp_path):
    text = changed(CONFIG, "ec2, region: us-east-1", "command, command: [site]")
    text = changed(changed(text, *in_pool("markets: [spot, on_demand]")), "0.089", "1, spot_price: 0.5")
    assert "config.yaml:12: pools.cpu.markets: a pool of the command provider" in refusal(tmp_path, text)


def test_all_problems_are_listed_in_the_order_of_the_file(tmp_path):
    text = CONFIG.replace("0.089", "0").replace("region", "regio").replace("genomics", "G")
    assert [line.split(":")[1] for line in refusal(tmp_path, text).split("\n")] == ["1", "3", "15"]


def test_a_flood_of_problems_is_cut_short(tmp_path):
    lines = refusal(tmp_path, CONFIG + "".join(f"key{n}: 1\n" for n in range(100))).split("\n")
    assert lines[MAX_PROBLEMS_SHOWN:] == ["and more; fix these first"]


@pytest.mark.parametrize(
    "new", ["us-east-1, secret_key: hunter2", "us-east-1, endpoint: 'https://me:hunter2@host'", "'hunter2"]
)
def test_a_misplaced_secret_is_not_repeated(tmp_path, new):
    assert "hunter2" not in refusal(tmp_path, changed(CONFIG, "us-east-1", new))


@pytest.mark.parametrize("text", ["", "# nothing\n", "- a\n", "words"])
def test_a_file_without_settings_says_how_to_start(tmp_path, text):
    assert "nodemanager init" in refusal(tmp_path, text)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_encodings_and_line_ends_make_no_difference(tmp_path, encoding, newline):
    text = changed(CONFIG, *in_pool("boot:\n      before_join: |\n        echo café\n        true"))
    saved = load(write(tmp_path, text.replace("\n", newline).encode(encoding)))
    assert saved.pools["cpu"].boot.before_join == "echo café\ntrue\n"
    assert saved == load(write(tmp_path, text))
