"""What we rely on in Pykka and in the loop, on both clocks."""

import threading

import pykka
import pytest

from nodemanager.actors.runtime.actor import Actor, ActorDied, Alarm, Runtime
from nodemanager.actors.runtime.loop import RealLoop, VirtualLoop
from nodemanager.actors.runtime.workers import WorkerPool
from nodemanager.model.errors import CloudError, InputError


class Scribe(Actor):
    def __init__(self, runtime, heard):
        super().__init__(runtime)
        self.heard = heard

    def on_start(self):
        self.heard.append("started")

    def on_stop(self):
        self.heard.append("stopped")

    def on_receive(self, message):
        return message(self) if callable(message) else self.heard.append(message)


@pytest.fixture(params=[RealLoop, VirtualLoop])
def runtime(request):
    runtime = Runtime(request.param())
    yield runtime
    runtime.halt()


def run(runtime):
    loop = runtime.loop
    loop.call_later(60, loop.stop)
    loop.run() if isinstance(loop, RealLoop) else loop.run_for(60)


def test_pykkas_references_work(runtime):
    heard = []
    scribe = Scribe.start(runtime, heard)
    scribe.tell("a")
    assert scribe.ask(lambda _: 7) == 7
    assert scribe.stop()
    assert heard == ["started", "a", "stopped"]
    with pytest.raises(pykka.ActorDeadError):
        scribe.tell("b")


def test_a_handler_ends_before_the_next_begins(runtime):
    heard = []
    first, second = Scribe.start(runtime, heard), Scribe.start(runtime, heard)
    first.tell(lambda _: (second.tell("later"), heard.append("sooner")))
    assert heard[2:] == ["sooner", "later"]


def test_the_last_mail_waits_even_for_mail_that_is_sent_after_it(runtime):
    heard = []
    scribe = Scribe.start(runtime, heard)

    def begin(actor):
        runtime.send_last(actor, heard.append, "last")
        scribe.tell(lambda _: scribe.tell("an answer"))

    scribe.tell(begin)
    assert heard[1:] == ["an answer", "last"]


def test_an_actor_that_raises_halts_them_all_and_leaves_the_loop(runtime):
    heard = []
    first, second = Scribe.start(runtime, heard), Scribe.start(runtime, heard)
    runtime.loop.call_later(0, lambda: first.tell(lambda _: 1 / 0))
    with pytest.raises(ActorDied, match="Scribe"):
        run(runtime)
    second.tell("unheard")
    assert "unheard" not in heard


def test_a_refused_question_is_answered_with_its_error(runtime):
    def refuse(_):
        raise InputError("no")

    scribe = Scribe.start(runtime, [])
    with pytest.raises(InputError):
        scribe.ask(refuse)
    assert not runtime.halted


def test_only_an_alarms_latest_setting_rings(runtime):
    heard = []

    def set_alarms(actor):
        now = actor.clock.monotonic()
        alarm = Alarm(actor, lambda: heard.append("rang"))
        alarm.set(now + 0.01)
        alarm.set(now + 0.03)
        Alarm(actor, lambda: heard.append("between")).set(now + 0.02)
        Alarm(actor, runtime.loop.stop).set(now + 0.04)

    Scribe.start(runtime, heard).tell(set_alarms)
    run(runtime)
    assert heard == ["started", "between", "rang"]


def test_a_worker_pool_hands_results_and_errors_back_in_order_on_the_loops_thread(runtime):
    heard, error = [], CloudError("lost")

    def fail():
        raise error

    def call(actor):
        workers = WorkerPool(actor, "test")
        workers.call(fail, heard.append)
        workers.call(lambda: 2, lambda result: heard.append((result, threading.get_ident())))
        workers.call(lambda: None, lambda _: runtime.loop.stop())

    Scribe.start(runtime, heard).tell(call)
    run(runtime)
    assert heard == ["started", error, (2, threading.get_ident())]


def test_another_thread_is_answered_while_a_call_blocks():
    runtime, answers, unblock = Runtime(RealLoop()), [], threading.Event()
    scribe = Scribe.start(runtime, [])
    scribe.tell(lambda actor: WorkerPool(actor, "test").call(unblock.wait, lambda _: runtime.loop.stop()))

    def ask():
        answers.append(scribe.ask(lambda _: threading.get_ident(), timeout=60))
        unblock.set()

    threading.Thread(target=ask).start()
    run(runtime)
    runtime.halt()
    assert answers == [threading.get_ident()]
