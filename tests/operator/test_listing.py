"""The filter and the cut lists, which `status`, the API and the page share."""

from tests.support.worlds import SMALL


def test_the_filter_finds_whatever_a_row_shows(make_site, command):
    site = make_site(max_nodes=3, sizes={"small": SMALL})
    held, busy = site.run(user="ann", name="7001"), site.run(user="bob", name="7002")
    site.ask("hold", node=held)
    site.world.submit(cpus=2, user="cho", name="7003")
    for number in range(10):
        site.world.submit(cpus=2, user=f"dee{number}", name=f"800{number}", copies=2)
    site.world.run_for(10)
    booting, vm_id = site.world.alive[-1].name, site.world.cloud.find(busy).vm.id
    site.serve_socket()
    site.serve_http()

    for words, nodes, jobs in [
        ("held", [held], []),
        ("BOB", [busy], []),
        ("7001 busy", [held], []),
        ("7001 bob", [], []),
        (vm_id, [busy], []),
        ("cho", [booting], ["7003"]),
        ("booting", [booting], ["7003"]),
        ("dee9 blocked", [], ["8009"]),
        ("8009_1", [], ["8009"]),
    ]:
        found = site.get("api/v1/status", params={"search": words}).json()
        assert [row["name"] for row in found["nodes"]] == nodes, words
        assert [job for row in found["queue"] for job in row["jobs"]] == jobs, words
        assert command(site, "status", *words.split(), "--json").json == found
        page = site.get("", params={"search": words}).text
        assert [name for name in (held, busy, booting) if f'data-node="{name}"' in page] == nodes


def test_a_cut_queue_says_so_and_no_verdict_hides_another(make_site, command):
    site = make_site(max_nodes=0)
    for number in range(40):
        site.world.submit(features=[f"feature{number}"])
    site.world.submit(name="blocked-job")
    site.world.run_for(5)
    site.serve_socket()
    site.serve_http()

    out, page = command(site, "status").out, site.get("").text

    assert "blocked-job" in out and "... and 11 more jobs; add --all" in out
    assert "blocked-job" in page and "And 11 more jobs" in page
    assert len(command(site, "status", "--all", "--json").json["queue"]) == 41


def test_a_cut_list_of_problems_says_so_and_has_every_kind(make_site, command):
    pools = {f"pool{number}": {"cloud": "site", "sizes": {"small": SMALL}} for number in range(25)}
    site = make_site(pools=pools)
    for pool in pools:
        site.ask("pause", pool=pool)
    site.world.submit(cpus=64)
    site.world.run_for(5)
    site.serve_socket()
    site.serve_http()

    out, page = command(site, "status").out, site.get("").text

    assert "can never run" in out and "... and 6 more problems" in out
    assert ">26 problems · lab" in page and "And 6 more problems" in page


def test_nodes_in_trouble_and_held_ones_are_listed_first(make_site):
    site = make_site(sizes={"small": SMALL})
    site.run(5000)
    held, retired = site.run(5000), site.run(5000)
    site.ask("hold", node=held)
    site.ask("retire", node=retired)
    site.world.cloud.set_faults(broken_image=1)
    site.world.submit(cpus=2)
    site.world.run_for(300)
    overdue = site.world.alive[-1].name

    assert [row["name"] for row in site.ask("status", limit=3)["nodes"]] == [overdue, held, retired]
    assert [row["problem"] for row in site.ask("status", search="overdue")["nodes"]] == ["boot_overdue"]
