"""A real `web` role, and what it has put into Kafka."""

import json
import uuid

import urllib3
from kafka import KafkaConsumer, TopicPartition

from infra.child import SLATEWISE, Child
from slatewise import clock
from slatewise.heartbeat import read_heartbeats
from slatewise.kafka import topics
from slatewise.key import api_key, publishable_key
from slatewise.settings import Settings
from tests.servers import Server


class Web(Server):
    def __init__(self, folder, kafka, **settings):
        prefix = f"{uuid.uuid4().hex}."
        self.settings = Settings(home=folder / "home", kafka_bootstrap=kafka, topic_prefix=prefix, **settings)
        self.secret, self.publishable = api_key(self.settings), publishable_key(self.settings)
        self.child = Child("web", [*SLATEWISE, "web"], folder / "logs/web.log", self.settings.environment())
        self._http = urllib3.PoolManager(retries=False, maxsize=8)

    def ready(self):
        for beat in read_heartbeats(self.settings):
            if beat.pid == self.child.pid and not beat.problem:
                self.facts, self.url = beat.facts, beat.facts["events_url"]
                return True
        return False

    def post(self, events, key=None, query="", **headers):
        body = json.dumps(events) if isinstance(events, list | dict) else events
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        if key != "":
            headers["Authorization"] = f"Bearer {key or self.secret}"
        return self._http.request("POST", self.url + query, body=body, headers=headers)

    def stored(self, *kinds):
        """Every message of these topics, or else of those for events."""
        names = [
            getattr(topics(self.settings), kind) for kind in kinds or ("impressions", "clicks", "catalog")
        ]
        consumer = KafkaConsumer(bootstrap_servers=self.settings.kafka_bootstrap, fetch_max_wait_ms=20)
        try:
            parts = [TopicPartition(name, at) for name in names for at in consumer.partitions_for_topic(name)]
            consumer.assign(parts)
            consumer.seek_to_beginning()
            found, total = [], sum(consumer.end_offsets(parts).values())
            while len(found) < total:
                found += [one for batch in consumer.poll(200).values() for one in batch]
            return [json.loads(one.value) for one in sorted(found, key=lambda one: one.timestamp)]
        finally:
            consumer.close()


def click(user_id="u1", **more):
    return {"type": "click", "user_id": user_id, "item_id": "a", "timestamp": clock.now()} | more
