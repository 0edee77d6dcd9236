"""`send`, the dead-letter commands and lag, with no worker running."""

import json
from contextlib import closing

import pytest
from msgspec.structs import replace

from benchmarks.stream_rig import write_lines
from streaming.dead_letters import DeadLetters
from streaming.letters import Letter
from streaming.worker.lag import lag as lag_if_known
from tests.conftest import INPUTS
from tests.servers import lag
from tests.streaming.conftest import impression

FROM_ZERO = impression("u", "r", [{"item_id": "a", "position": 0}])


@pytest.mark.slow
def test_rejected_rows_exit_3_and_are_listed_by_reason(bus, cli):
    assert lag(bus) == 0
    assert cli("send", INPUTS / "awkward.jsonl", status=3) == {"sent": 13, "rejected": 3}
    assert lag(bus) == 13
    assert list(cli("dead-letters", "list")["reasons"].values()) == [1, 1, 1]
    [letter] = cli("dead-letters", "list", "--reason", "future")["letters"]
    assert letter["origin"].endswith("awkward.jsonl:16")
    assert letter["event"] == (INPUTS / "awkward.jsonl").read_text().splitlines()[15]


@pytest.mark.slow
def test_a_letter_is_replayed_once_and_only_when_its_cause_is_fixed(bus, cli, tmp_path, monkeypatch):
    file = write_lines(tmp_path / "events.jsonl", [FROM_ZERO, b'{"type": "cl'])
    for _ in range(2):
        assert cli("send", file, status=3) == {"sent": 0, "rejected": 2}
    assert cli("dead-letters", "replay", status=3) == {"sent": 0, "rejected": 2}

    monkeypatch.setenv("SLATEWISE_FIRST_POSITION", "0")
    assert cli("dead-letters", "replay", status=3) == {"sent": 1, "rejected": 1}
    assert cli("dead-letters", "replay", status=3) == {"sent": 0, "rejected": 1}
    assert lag(bus) == 1
    [letter] = cli("dead-letters", "list")["letters"]
    assert (letter["origin"], letter["event"]) == (f"{file}:2", '{"type": "cl')


@pytest.mark.slow
def test_the_letters_of_a_forgotten_user_are_not_listed_sent_or_put_back(bus, cli):
    events = [{"type": "user", "user_id": user, "fields": {"city": "Lyon"}} for user in ("ann", "bob")]
    events += [{"type": "click", "user_id": "ann"}, {"event": "Product Clicked", "userId": "ann"}]
    with closing(DeadLetters(bus)) as letters:
        letters.put([Letter("f:1", "a reason", json.dumps(event)) for event in events])
    cli("forget", "ann")
    assert [json.loads(one["event"]) for one in cli("dead-letters", "list")["letters"]] == [events[1]]
    assert cli("dead-letters", "replay") == {"sent": 1, "rejected": 0}
    with closing(DeadLetters(bus)) as letters:
        letters.put([Letter("f:2", "sent since", json.dumps(events[0]))])
    assert cli("dead-letters", "list")["total"] == 1


@pytest.mark.slow
def test_a_letter_in_metaranks_format_is_translated_for_its_replay(bus, cli):
    like = {"event": "interaction", "type": "like", "user": "u", "item": "a", "timestamp": 1772359200}
    with closing(DeadLetters(bus)) as letters:
        letters.put([Letter("f:1", "type", json.dumps(event)) for event in (like, like | {"item": None})])
    assert cli("dead-letters", "replay", status=3) == {"sent": 1, "rejected": 1}


@pytest.mark.slow
def test_topics_that_do_not_exist_hold_nothing(bus, cli, monkeypatch):
    monkeypatch.setenv("SLATEWISE_TOPIC_PREFIX", "absent.")
    assert lag(replace(bus, topic_prefix="absent.")) == 0
    assert cli("dead-letters", "list")["total"] == 0


def test_without_kafka_lag_is_unknown_and_send_says_what_to_do(settings, cli):
    assert lag_if_known(settings) is None
    assert "slatewise up" in cli("send", INPUTS / "awkward.jsonl", status=1)
