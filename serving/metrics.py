"""What the handlers count. Under `serve` they write to shared files, and its one endpoint adds them up."""

from functools import cache

from prometheus_client import Counter, Histogram

from slatewise.api import RankResponse
from slatewise.events import CLICK

REQUESTS = Counter("slatewise_requests", "Ranking requests, by HTTP status.", ["status"])
SECONDS = Histogram(
    "slatewise_request_seconds",
    "Time that the handler spent on a request.",
    buckets=(0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 5),
)
DEGRADED = Counter("slatewise_degraded_answers", "Answers made without the user's history.")
LISTS = Counter("slatewise_ranked_lists", "Answers that held an item.", ["model_version"])
PREDICTED = Counter("slatewise_predicted_clicks", "Clicks expected in their top slots.", ["model_version"])
STALE = Counter("slatewise_refresh_failures", "Failures to load a newer model, catalogue or counts.")
UNRECORDED = Counter("slatewise_unrecorded_answers", "Answers whose record was dropped on its way to Kafka.")


_labelled = cache(Counter.labels)  # which takes longer than counting


def count_request(status: int, seconds: float) -> None:
    _labelled(REQUESTS, status).inc()
    SECONDS.observe(seconds)


def count_answer(response: RankResponse) -> None:
    if response.degraded:
        DEGRADED.inc()
    if response.items:
        _labelled(LISTS, response.model_version or "").inc()
    if response.items and response.calibrated:
        _labelled(PREDICTED, response.model_version or "").inc(response.items[0].goals[CLICK])
