import threading

from infra.web.console.latest import Latest
from slatewise.errors import SlatewiseError
from tests.servers import wait_for


def test_the_last_result_stands_while_one_run_makes_the_next():
    runs, may_end = [], threading.Semaphore(1)

    def work():
        runs.append(None)
        may_end.acquire()
        return len(runs)

    latest = Latest(work, rest=0)
    wait_for(lambda: latest.get().value and len(runs) == 2)
    assert [(one.value, one.pending) for one in (latest.get(), latest.get())] == [(1, True)] * 2
    may_end.release()
    assert wait_for(lambda: (value := latest.get().value) > 1 and value) == 2


def test_a_result_rests_and_is_then_dropped():
    runs = []
    latest = Latest(lambda: runs.append(None) or "found", rest=600, keep=0.05)
    wait_for(lambda: not latest.get().pending)
    wait_for(lambda: latest.get().value is None)
    assert len(runs) == 1


def test_only_our_own_errors_are_quoted():
    def failure(error):
        def work():
            raise error

        latest = Latest(work, rest=0)
        return wait_for(lambda: latest.get().error)

    assert failure(SlatewiseError("no Kafka")) == "no Kafka"
    assert failure(ValueError("password=x")) == "ValueError: see the log of `web`"
