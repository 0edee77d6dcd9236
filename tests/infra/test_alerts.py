"""Each alert against a healthy system and against its own fault, by promtool."""

import subprocess
from pathlib import Path

import pytest
import yaml

import infra
from tests.servers import program

pytestmark = pytest.mark.slow

MONITORING = Path(infra.__file__).with_name("monitoring")
RULES = yaml.safe_load((MONITORING / "alerts.yml").read_text())["groups"][0]["rules"]
MINUTES = 80


def level(value):
    return f"{value}+0x{MINUTES}"


def per_minute(count):
    return f"0+{count}x{MINUTES}"


HEALTHY = {
    'up{job="slatewise-stream", instance="a"}': level(1),
    'up{job="slatewise-stream", instance="b"}': level(0),
    'up{job="slatewise-serve"}': level(1),
    'up{job="slatewise-schedule"}': level(1),
    "slatewise_stream_lag_events": level(300),
    "slatewise_expired_events": level(0),
    'slatewise_feed_stopped{topic="clicks"}': level(0),
    'slatewise_stream_freshness_seconds_bucket{le="1"}': per_minute(100),
    'slatewise_stream_freshness_seconds_bucket{le="600"}': per_minute(100),
    'slatewise_stream_freshness_seconds_bucket{le="+Inf"}': per_minute(100),
    "slatewise_stream_write_failures_total": level(3),
    'slatewise_stream_events_total{type="impression"}': per_minute(1000),
    'slatewise_stream_events_total{type="click"}': per_minute(300),
    "slatewise_stream_joined_clicks_total": per_minute(280),
    "slatewise_stream_top_clicks_total": per_minute(110),
    'slatewise_dead_letters_total{reason="timestamp"}': per_minute(2),
    'slatewise_request_seconds_bucket{le="0.01"}': per_minute(1000),
    'slatewise_request_seconds_bucket{le="1"}': per_minute(1000),
    'slatewise_request_seconds_bucket{le="+Inf"}': per_minute(1000),
    'slatewise_requests_total{status="200"}': per_minute(1000),
    'slatewise_requests_total{status="422"}': per_minute(100),
    'slatewise_web_requests_total{status="200"}': per_minute(1000),
    'slatewise_web_requests_total{status="429"}': per_minute(10),
    "slatewise_degraded_answers_total": per_minute(5),
    "slatewise_refresh_failures_total": level(1),
    "slatewise_unrecorded_answers_total": level(4),
    "slatewise_ranked_lists_total": per_minute(1000),
    "slatewise_predicted_clicks_total": per_minute(100),
    'slatewise_last_run{task="train", outcome="not promoted"}': level(1),
    'slatewise_last_run_age_seconds{task="train"}': level(80_000),
    'slatewise_last_run_age_seconds{task="materialize"}': level(40),
    "slatewise_model_age_seconds": level(100_000),
}

QUIET_NIGHT = {
    'slatewise_stream_events_total{type="impression"}': per_minute(1),
    'slatewise_stream_events_total{type="click"}': per_minute(1),
    "slatewise_stream_joined_clicks_total": level(0),
    "slatewise_stream_top_clicks_total": level(0),
    'slatewise_dead_letters_total{reason="timestamp"}': per_minute(0.2),
    'slatewise_requests_total{status="200"}': per_minute(1),
    'slatewise_requests_total{status="422"}': level(0),
    "slatewise_degraded_answers_total": per_minute(0.5),
    "slatewise_ranked_lists_total": per_minute(1),
    "slatewise_predicted_clicks_total": per_minute(0.1),
}

FAULTS = [
    ("RoleDown", {'up{job="slatewise-stream", instance="a"}': level(0)}),
    ("RoleDown", {'up{job="slatewise-serve"}': "1 1 stale"}),
    ("StreamBehind", {"slatewise_stream_lag_events": per_minute(1000)}),
    ("EventsExpired", {"slatewise_expired_events": level(7)}),
    ("FeedStopped", {'slatewise_feed_stopped{topic="clicks"}': level(1)}),
    ("ListsNotLogged", {'slatewise_stream_events_total{type="impression"}': "0+1000x55 55000+0x25"}),
    ("StreamStale", {'slatewise_stream_freshness_seconds_bucket{le="1"}': per_minute(50)}),
    ("StreamCannotWrite", {"slatewise_stream_write_failures_total": per_minute(1)}),
    ("ClicksNotJoining", {"slatewise_stream_joined_clicks_total": per_minute(120)}),
    ("DeadLetters", {'slatewise_dead_letters_total{reason="timestamp"}': per_minute(30)}),
    ("RankingSlow", {'slatewise_request_seconds_bucket{le="0.01"}': per_minute(900)}),
    ("RankingFails", {'slatewise_requests_total{status="500"}': per_minute(30)}),
    ("PostsRefused", {'slatewise_web_requests_total{status="429"}': per_minute(100)}),
    ("RankingDegraded", {"slatewise_degraded_answers_total": per_minute(100)}),
    ("AnswersNotRecorded", {"slatewise_unrecorded_answers_total": per_minute(1)}),
    ("ServerCannotRefresh", {"slatewise_refresh_failures_total": per_minute(1)}),
    ("RunFailed", {'slatewise_last_run{task="reencode", outcome="failed"}': level(1)}),
    ("MaterializationStopped", {'slatewise_last_run_age_seconds{task="materialize"}': per_minute(60)}),
    ("ModelOld", {"slatewise_model_age_seconds": level(300_000)}),
    ("ClicksUnlikePredictions", {"slatewise_stream_top_clicks_total": per_minute(60)}),
    ("ClicksUnlikePredictions", {"slatewise_stream_top_clicks_total": per_minute(160)}),
]


def promtool(*arguments):
    done = subprocess.run([program("promtool"), *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def case(changes, alerts):
    firing = {
        "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
        "eval_time": f"{MINUTES}m",
        "exp_samples": [{"labels": f'{{alertname="{alert}"}}', "value": 1} for alert in alerts],
    }
    series = [{"series": name, "values": values} for name, values in (HEALTHY | changes).items()]
    return {"name": str(changes), "interval": "1m", "input_series": series, "promql_expr_test": [firing]}


def test_the_configuration_and_its_rules_are_valid():
    promtool("check", "config", MONITORING / "prometheus.yml")


def test_each_fault_raises_its_own_alert_and_health_raises_none(tmp_path):
    assert {alert for alert, _ in FAULTS} == {rule["alert"] for rule in RULES if "alert" in rule}
    cases = [case({}, []), case(QUIET_NIGHT, []), *(case(changes, [alert]) for alert, changes in FAULTS)]
    file = tmp_path / "cases.yml"
    file.write_text(yaml.safe_dump({"rule_files": [str(MONITORING / "alerts.yml")], "tests": cases}))
    promtool("test", "rules", file)
