import pytest

from slatewise.errors import SlatewiseError
from streaming.topics import Span
from streaming.worker.watchdog import Watchdog

OWN, OTHER = ("clicks", 0), ("clicks", 1)


def watch(settings, looks):
    """The problem after each look, a session apart. A look is the batch count and both partitions' spans."""
    watchdog = Watchdog(settings)
    for batches, own, other in looks:
        watchdog.observe(batches, [OWN], {OWN: Span(*own), OTHER: Span(*other)})
        yield watchdog.tick(settings.kafka_session_seconds)


@pytest.mark.parametrize(
    "look",
    [
        pytest.param(lambda n: (n, (5, 5), (0, 0)), id="idle"),
        pytest.param(lambda n: (n, (n, 100 * n), (0, 0)), id="falling behind but moving"),
        pytest.param(lambda n: (n, (5, 5), (0, 9)), id="another worker is stuck"),
    ],
)
def test_a_working_consumer_is_left_alone(settings, look):
    assert not any(watch(settings, map(look, range(1, 10))))


@pytest.mark.parametrize(
    ("look", "cause"),
    [(lambda n: (1, (5, 5), (0, 0)), "no batch"), (lambda n: (n, (5, 9), (n, 99)), "do not move")],
)
def test_a_stall_is_reported_and_then_fatal(settings, look, cause):
    problems = watch(settings, map(look, range(1, 10)))
    assert next(problems) is None
    assert cause in next(problems)
    with pytest.raises(SlatewiseError, match=cause):
        list(problems)


def test_progress_clears_the_problem(settings):
    looks = [(1, (5, 9), (0, 0)), (2, (5, 9), (0, 0)), (3, (6, 9), (0, 0))]
    assert [bool(problem) for problem in watch(settings, looks)] == [False, True, False]


def test_kafka_is_blamed_once_it_has_not_answered_for_a_session(settings, monkeypatch):
    def hanging(_):
        problems.extend(watchdog.tick(settings.kafka_session_seconds) for _ in range(2))
        raise SlatewiseError("no answer")

    watchdog, problems = Watchdog(settings), []
    watchdog.tick(settings.kafka_session_seconds)
    watchdog.observe(0, [], {})
    monkeypatch.setattr("streaming.worker.watchdog.open_admin", hanging)
    watchdog.inspect(0, [])
    assert [one.partition(": ")[2] for one in problems] == ["it has taken no batch", "Kafka does not answer"]
