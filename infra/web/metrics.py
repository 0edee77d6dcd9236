"""What `web` counts."""

from prometheus_client import CollectorRegistry, Counter

REGISTRY = CollectorRegistry()
REQUESTS = Counter(
    "slatewise_web_requests", "Posts of events, by HTTP status.", ["status"], registry=REGISTRY
)
EVENTS = Counter("slatewise_web_events", "Events, accepted or refused.", ["outcome"], registry=REGISTRY)
REQUESTS.labels(200)  # shown from the start, so that a rate of zero differs from a missing role
