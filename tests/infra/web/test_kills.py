import itertools
import threading
from collections import Counter

import pytest
from urllib3.exceptions import HTTPError

from slatewise.heartbeat import read_heartbeats
from tests.infra.web.site import Web, click
from tests.servers import Kafka, wait_for


@pytest.mark.slow
def test_no_event_that_got_a_2xx_is_lost_when_web_or_kafka_is_killed(tmp_path):
    taken, statuses, numbers, done = [], Counter(), itertools.count(), threading.Event()

    def send():
        while not done.is_set():
            users = [f"u{next(numbers)}" for _ in range(20)]
            try:
                status = web.post([click(user) for user in users]).status
            except HTTPError:
                status = "no answer"
            taken.extend(users * (status == 200))
            statuses[status] += 1
            done.wait(0.02)

    def more(status):
        before = statuses[status]
        wait_for(lambda: statuses[status] >= before + 10)

    with Kafka(tmp_path / "kafka") as kafka, Web(tmp_path, kafka.address) as web:
        senders = [threading.Thread(target=send) for _ in range(4)]
        try:
            for sender in senders:
                sender.start()
            more(200)
            web.restart()
            more(200)
            # Frozen first, so that it dies with requests that it has not answered.
            kafka.child.family()[0].suspend()
            more(503)
            wait_for(lambda: "Kafka" in (read_heartbeats(web.settings)[0].problem or ""))
            kafka.restart()
            more(200)
        finally:
            done.set()
            for sender in senders:
                sender.join()
        assert statuses.keys() == {200, 503, "no answer"}
        assert set(taken) <= {event["user_id"] for event in web.stored()}
