"""Counts the fields that requests send but the model does not know, and the reverse."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from prometheus_client import Counter
from prometheus_client.metrics_core import Metric

from slatewise.events import Answer
from slatewise.features.encoder import SENTENCE
from slatewise.features.schema import Schema

MAX_NAMES = 100  # of unknown fields in a process, since a name may hold an id and each is a time series
OTHERS = "(others)"

_LABELS = "model_version", "field"
REQUESTS = Counter("slatewise_modelled_requests", "Requests that a model read.", ["model_version"])
UNKNOWN = Counter("slatewise_unknown_fields", "Requests with a field that the model does not know.", _LABELS)
MISSING = Counter("slatewise_missing_fields", "Requests without a field that the model knows.", _LABELS)

_named: set[str] = set()


def count_fields(schema: Schema, version: str, answer: Answer) -> None:
    of_items = frozenset[str]().union(*answer.candidate_fields or ())
    known = schema.names, schema.item.names, tuple(schema.per_display)
    for counter in _counters(version, *known, frozenset(answer.fields), of_items):
        counter.inc()


def field_counts(metrics: Iterable[Metric], version: str | None) -> dict[str, Any]:
    """What all workers have counted for one model, most frequent first."""
    found: dict[str, Any] = {"requests": 0, "unknown": {}, "missing": {}}
    samples = (
        one for metric in metrics for one in metric.samples if one.labels.get("model_version") == version
    )
    for sample in sorted(samples, key=lambda sample: -sample.value):
        if sample.name == "slatewise_modelled_requests_total":
            found["requests"] = int(sample.value)
        elif sample.name.endswith("_fields_total"):
            found[sample.name.split("_")[1]][sample.labels["field"]] = int(sample.value)
    return found


@lru_cache(256)
def _counters(
    version: str,
    names: tuple[str, ...],
    item: frozenset[str],
    per_display: tuple[str, ...],
    sent: frozenset[str],
    sent_of_items: frozenset[str],
) -> list[Counter]:
    """A field that no catalogue record has may come on each item, or once for the request."""
    expected = {name.removeprefix("request.") for name in names if name.startswith("request.")} - {SENTENCE}
    unknown = [f"request.{name}" for name in sent.difference(expected, per_display)]
    unknown += [f"item.{name}" for name in sent_of_items - item]
    missing = [f"request.{name}" for name in expected - sent]
    missing += [f"item.{name}" for name in set(per_display) - sent - sent_of_items]
    return [
        REQUESTS.labels(version),
        *(UNKNOWN.labels(version, name) for name in set(map(_label, unknown))),
        *(MISSING.labels(version, name) for name in missing),
    ]


def _label(name: str) -> str:
    if len(_named) < MAX_NAMES and len(name) <= 100:
        _named.add(name)
    return name if name in _named else OTHERS
