"""Tests the HTTP API, the health probes and the Arvados routes over real TCP."""

import select
import socket
import subprocess
import sys
from contextlib import ExitStack, closing
from signal import SIGINT
from urllib.parse import urlsplit

import pytest
import requests

from nodemanager.model.errors import InputError, NodeManagerError
from nodemanager.settings.names import host_and_port
from nodemanager.settings.schema import Http
from nodemanager.web.channel import MAX_CLIENTS
from nodemanager.web.server import WebServer
from tests.operator.rig import free_port
from tests.support.slurm_lab import wait_for
from tests.support.worlds import make_settings

RIGHT = {"Authorization": "Bearer s3cret"}
COMMANDS = ("hold", "release", "retire", "pause", "resume", "reload")


@pytest.fixture
def token_file(tmp_path):
    (tmp_path / "token").write_text("\ufeffs3cret\r\n")
    return tmp_path / "token"


def test_http_is_off_by_default_and_on_loopback_unless_told_otherwise():
    assert make_settings().http is None
    for section, host in (({}, "127.0.0.1"), ({"listen": 80}, "127.0.0.1"), ({"listen": "[::]:80"}, "::")):
        assert host_and_port(make_settings(http=section).http.listen)[0] == host
    with pytest.raises(InputError, match=r"http\.listen: .* write `host:port`"):
        make_settings(http={"listen": "localhost"})


def test_without_a_token_file_every_change_is_refused(site):
    site.serve_http()

    for headers in ({}, RIGHT, {"Authorization": "Bearer "}):
        assert {site.request("POST", f"api/v1/{name}", headers=headers).status_code for name in COMMANDS} == {
            403
        }
    assert site.get("api/v1/pause").status_code in (404, 405)
    assert not site.ask("status")["paused"]


def test_a_change_needs_the_token_and_is_journalled(site, token_file):
    site.serve_http(token_file)

    def pause(**options):
        return site.request("POST", "api/v1/pause", json={"reason": "audit"}, **options)

    assert pause().status_code == pause(params={"token": "s3cret"}).status_code == 401
    for wrong in ("Bearer s3cre", "Bearer ", "Basic s3cret", "Bearer s3crét"):
        assert pause(headers={"Authorization": wrong}).status_code == 403
    assert not site.ask("status")["paused"]

    assert pause(headers=RIGHT).json() == {"message": "paused all pools: audit"}
    assert site.get("api/v1/history?kind=steer").json()["decisions"][0]["by"] == "token from 127.0.0.1"

    token_file.write_text("")
    assert pause(headers={"Authorization": "Bearer "}).status_code == pause(headers=RIGHT).status_code == 403


def test_the_api_answers_as_the_commands_do(site, token_file):
    node = site.run(name="team/7")
    site.serve_http(token_file)

    def post(name, **options):
        return site.request("POST", f"api/v1/{name}", headers=RIGHT, **options).status_code

    assert site.get("api/v1/status").json()["nodes"] == site.ask("status")["nodes"]
    assert site.get("api/v1/explain/team/7").json()["nodes"] == [node]
    assert site.get(f"api/v1/history/{node}").json()["decisions"][0]["kind"] == "launch"
    assert site.get("api/v1/cost?by=size").json()["rows"][0]["name"] == "small"
    assert site.get("api/v1/explain/nope").status_code == site.get("api/v1/status?limit=x").status_code == 400
    assert post("hold", json={"node": node, "duration": 60}) == 200
    assert post("retire", json={"node": node}) == 409
    assert post("release", data="[1") == post("release") == 400


def test_healthz_fails_on_stale_data_and_recovers(site):
    site.serve_http()
    assert site.get("healthz").status_code == 200

    site.world.scheduler.stop_controller()
    site.world.run_for(60)
    reply = site.get("healthz")
    assert (reply.status_code, reply.json()["stale"]) == (503, ["the scheduler"])

    site.world.scheduler.restart_controller()
    site.world.run_for(120)
    assert site.get("healthz").status_code == 200


def test_ping_answers_as_arvados_does(site, token_file):
    site.serve_http()
    assert site.get("_health/ping", headers=RIGHT).status_code == site.get("elsewhere").status_code == 404

    site.serve_http(token_file)
    assert site.get("_health/ping").status_code == 401
    assert site.get("_health/ping", headers={"Authorization": "Bearer no"}).status_code == 403
    assert site.get("_health/ping", headers=RIGHT).json() == {"health": "OK"}


def test_status_json_has_the_keys_of_arvados(site):
    busy, idle = site.run(cpus=16), site.run(1, cpus=16)
    site.world.submit(cpus=16, nodes=2, memory_mib=1, begin_at=site.world.loop.unix_time() + 60)
    site.world.run_for(20)
    site.serve_http()

    status = site.get("status.json").json()

    assert status.pop("Version")
    assert status.pop("idle_times") == {busy: 0, idle: pytest.approx(21, abs=3)}
    assert status == {
        **dict.fromkeys(
            ("nodes_down", "nodes_fail", "nodes_shutdown", "boot_failures", "actor_exceptions"), 0
        ),
        **dict.fromkeys(
            ("list_nodes_errors", "create_node_errors", "destroy_node_errors", "cloud_errors"), 0
        ),
        "config_max_nodes": 10,
        "node_quota": 10,
        "nodes_wish": 2,
        "nodes_unpaired": 1,
        "nodes_idle": 1,
        "nodes_busy": 1,
    }


def test_slow_clients_delay_neither_decisions_nor_other_clients(site):
    address = urlsplit(site.serve_http())
    with ExitStack() as stack:
        slow = [
            stack.enter_context(socket.create_connection((address.hostname, address.port))) for _ in range(20)
        ]
        for connection in slow[:10]:
            connection.sendall(b"GET /metrics HTTP/1.1\r\nHost: unfin")
        for connection in slow[10:]:
            connection.sendall(b"GET /static/uplot/uPlot.iife.min.js HTTP/1.1\r\nHost: x\r\n\r\n")

        node = site.run()

        assert node in site.get("").text
        assert not select.select(slow[:10], [], [], 0)[0]


@pytest.mark.parametrize(
    "start",
    [b"", b"GET / HTTP/1.1\r\nHo", b"POST /api/v1/pause HTTP/1.1\r\nContent-Length: 99\r\n\r\n{"],
    ids=["silent", "in the headers", "in the body"],
)
def test_more_slow_clients_than_there_are_places_do_not_silence_the_health_probe(site, start):
    address = urlsplit(site.serve_http())
    with ExitStack() as stack:
        slow = []
        for _ in range(MAX_CLIENTS + 50):
            slow.append(stack.enter_context(socket.create_connection((address.hostname, address.port))))
            slow[-1].sendall(start)

        assert site.get("healthz").json()["health"] == "OK"
        assert not select.select(slow[-100:], [], [], 0)[0], "only the oldest made way, and none timed out"


def test_a_client_cannot_pile_up_replies(site):
    address = urlsplit(site.serve_http())
    with socket.create_connection((address.hostname, address.port), timeout=60) as connection:
        connection.sendall(b"GET /static/page.css HTTP/1.1\r\nHost: x\r\n\r\n" * 20)
        assert connection.makefile("rb").read().count(b"200 OK") == 1


BAD_BODIES = [
    b"[" * 100_000,
    b'{"pool": ' * 50_000,
    b'{"pool": ' + b"[" * 500 + b"]" * 500 + b"}",
    b'{"pool": ' + b"9" * 5000 + b"}",
    b'{"\\ud800": 1}',
    b'{"reason": "\\ud800"}',
    b'{"until": NaN, "duration": NaN, "max_unavailable": Infinity}',
    b"\xff\xfe\xff",
    b"null",
]


def test_a_bad_body_is_refused_by_every_command(site, token_file):
    site.serve_http(token_file)
    for name in COMMANDS:
        for body in BAD_BODIES:
            reply = site.request("POST", f"api/v1/{name}", data=body, headers=RIGHT)
            assert reply.status_code == 400, (name, body[:30])
            assert 0 < len(reply.json()["error"]) < 300
    assert not site.ask("history", kind="steer")["decisions"]


def test_no_argument_of_a_query_gives_a_server_error(site):
    site.serve_http()
    arguments = {
        "": ("explain", "search", "offset", "since"),
        "api/v1/status": ("search", "offset", "limit"),
        "api/v1/explain": ("subject",),
        "api/v1/history": ("subject", "since", "until", "kind", "limit"),
        "api/v1/cost": ("by", "since", "until", "format"),
        "api/v1/trend": ("since",),
    }
    values = ("", "%00", "%ff", "-1", "nan", "1e400", "9" * 5000, "0001-01", "9999-12-31", "99:99", "9e10")
    for path, names in arguments.items():
        for query in (f"{path}?{name}={value}" for name in names for value in values):
            assert site.get(query).status_code < 500, query[:60]


def test_a_port_in_use_or_a_missing_token_is_one_clear_error(site, tmp_path):
    http = Http(listen=str(free_port()))
    with closing(WebServer(http, site.handlers)), pytest.raises(NodeManagerError, match="already in use"):
        WebServer(http, site.handlers)
    with pytest.raises(InputError, match="absent"):
        WebServer(Http(listen=http.listen, token_file=tmp_path / "absent"), site.handlers)
    WebServer(http, site.handlers).close()


def test_the_demo_serves_the_page_and_repeats_its_script(tmp_path):
    port, session = free_port(), requests.Session()
    session.trust_env = False
    argv = [sys.executable, "-m", "nodemanager", "demo", "--web", "--listen", str(port), "--speed", "300"]
    with (tmp_path / "out").open("w") as out, subprocess.Popen(argv, stdout=out) as demo:
        try:
            wait_for(lambda: "align-2" in (tmp_path / "out").read_text(), "a second round", 120)
            assert "<b>demo</b>" in session.get(f"http://127.0.0.1:{port}/", timeout=60).text
            assert max(session.get(f"http://127.0.0.1:{port}/api/v1/trend", timeout=60).json()["busy"]) > 1
        finally:
            demo.send_signal(SIGINT)
    assert demo.returncode == 0
