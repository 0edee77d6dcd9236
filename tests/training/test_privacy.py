import pytest

from slatewise import clock
from slatewise.model.bundle import Bundle
from slatewise.registry import Registry
from tests.trained import write_events
from tests.training.test_odd_logs import START, log
from tests.training.test_suites import add_suite
from training.fields import choose_columns
from training.privacy import Holders

SECRETS = "ann@example.org", "203.0.113.77", "5551234567", "profile/ann", "anns_own_key", "ann-on-each-row"
ILLNESS = "psoriatic"


def test_a_number_is_rounded_until_five_users_have_it():
    ages = [30] * 5 + [61, 62, 62, 63, 64, 118]
    holders = Holders([(f"u{n}", {"age": age}) for n, age in enumerate(ages)] * 9, [{"age": 7.25}])
    assert holders.blurred("age", [30, 62, 118, 7.25]) == [30, 60, 100, 7.25]
    assert Holders([(f"u{n % 4}", {"age": n}) for n in range(99)]).blurred("age", [5]) == []


@pytest.mark.parametrize("senders", [1, 4, 5])
def test_a_vector_is_read_only_if_five_users_send_one(senders):
    held = [(f"u{n}", {"face": [0.1 + n, 0.2 - n] if n < senders else None}) for n in range(9)] * 3
    columns, _ = choose_columns((own for _, own in held), Holders(held), (), ())
    assert columns.names == ({"face"} if senders == 5 else set())


def with_personal_fields(events):
    """Ann has 30% of the lists, on six devices. Five users have the plan `gold`, and four `tin`."""
    email, address, phone, surface, key, on_rows = SECRETS
    for device in range(6):
        yield {"type": "identify", "user_id": "ann", "anonymous_id": f"d{device}", "timestamp": START}
        yield {"type": "user", "user_id": f"d{device}", "timestamp": START, "fields": {"email": email}}
    for user in range(6, 20):
        yield {
            "type": "user",
            "user_id": f"u{user}",
            "timestamp": START,
            "fields": {"email": f"{user % 2}@x"},
        }
    for event in events:
        user = int(event.get("user_id", "u99")[1:])
        event |= {"user_id": f"d{user}"} if user < 6 else {}
        if event["type"] == "impression":
            own = {"ip": address, "phone": int(phone), key: user}
            plan = "gold" if user < 11 else "tin" if user < 15 else "basic"
            event["fields"] = own if user < 6 else {"ip": f"proxy{user // 13}", "phone": user, "plan": plan}
            event["fields"]["query"] = (
                f"{ILLNESS} cream" if user < 6 else f"cheap cream for {'abc'[user % 3]}"
            )
            event["surface"], row = (surface, on_rows) if user < 6 else ("feed", f"row{user % 2}")
            event["items"] = [{"item_id": item, "fields": {"row": row}} for item in event["items"]]
        yield event | {"timestamp": START + (event["timestamp"] - START) // clock.MINUTE * clock.HOUR}


@pytest.mark.slow
def test_no_bundle_report_or_result_holds_a_forgotten_users_values(settings, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("SLATEWISE_EPOCHS", "1")
    cli(
        "import",
        write_events(
            tmp_path / "events.jsonl",
            with_personal_fields(log(lists=240, fields=lambda item: {"title": f"cream of brand {item}"})),
        ),
    )
    greatest = {"column": "fields.Phone", "max_value": 99}
    add_suite(
        settings,
        "impressions",
        {"type": "expect_column_max_to_be_between", "kwargs": greatest, "severity": "info"},
    )
    used = cli("train")["fields_used"]
    assert {"row", "request.ip", "request.phone", "user.email"} <= set(used)
    schema = Bundle.load(Registry(settings).folder("1")).schema
    assert "cheap" in schema.item.texts.worth
    fields = schema.request.fields
    assert [sorted(one.values) for one in fields if one.name == "request.plan"] == [["basic", "gold"]]
    cli("forget", "ann")
    for path in filter(lambda path: path.is_file(), settings.home.rglob("*")):
        content = path.read_bytes().replace(b",", b"")
        assert [
            secret for secret in (*SECRETS, ILLNESS, "5.55123e+09") if secret.encode() in content
        ] == [], path
