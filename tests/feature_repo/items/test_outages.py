import numpy as np
import polars as pl
import pytest

from feature_repo.items.outages import NEVER, find_outages
from slatewise.clock import DAY, HOUR, MINUTE

START = 1000 * DAY


def traffic(*stretches, shown=100):
    """Each stretch is its hours and its click rate."""
    rates = np.concatenate([np.full(60 * hours, rate) for hours, rate in stretches])
    clicks = np.random.default_rng(0).binomial(shown, rates)
    minutes = pl.DataFrame({"minute": START + np.arange(len(rates)) * MINUTE, "clicks": clicks})
    return minutes.with_columns(shown=pl.lit(shown, pl.Int64))


@pytest.mark.parametrize("shown", [1, 100, 100_000])
def test_chance_and_quiet_nights_are_no_outage(shown):
    assert find_outages(traffic(*[(16, 0.05), (8, 0.025)] * 30, shown=shown), HOUR) == []


@pytest.mark.parametrize("rate", [0, 0.005])
def test_lost_clicks_are_noticed_within_minutes_and_left_out_from_their_start_to_their_end(rate):
    [outage] = find_outages(traffic((50, 0.05), (48, rate), (24, 0.05)), HOUR)
    assert outage.start == pytest.approx(START + 50 * HOUR, abs=2 * MINUTE)
    assert outage.end == pytest.approx(START + 98 * HOUR, abs=4 * MINUTE)
    assert outage.noticed < outage.start + 20 * MINUTE and outage.cleared == NEVER


def test_later_minutes_change_nothing_of_what_was_known():
    whole = traffic((30, 0.05), (5, 0), (5, 0.05))
    [outage] = find_outages(whole, HOUR)
    for now in range(outage.start - MINUTE, outage.noticed + 3 * MINUTE, MINUTE):
        known = find_outages(whole.filter(pl.col("minute") < now), HOUR)
        assert known == [outage._replace(end=NEVER)] * (now >= outage.noticed)


def test_a_mailing_counts_once_its_clicks_arrive():
    sent = START + 30 * HOUR
    minutes = traffic((32, 0.05)).with_columns(
        shown=pl.col("shown") + 100_000 * (pl.col("minute") == sent),
        clicks=pl.col("clicks") + 100 * pl.col("minute").is_between(sent + MINUTE, sent + 50 * MINUTE),
    )
    [outage] = find_outages(minutes, HOUR)
    assert outage.noticed == sent + MINUTE < outage.cleared < sent + 20 * MINUTE


def test_a_lasting_lower_rate_becomes_the_usual_one_and_silence_does_not():
    [lower] = find_outages(traffic((48, 0.05), (240, 0.005)), HOUR)
    [silence] = find_outages(traffic((48, 0.05), (240, 0)), HOUR)
    assert (lower.end - lower.start, silence.end) == (pytest.approx(3 * DAY, abs=HOUR), NEVER)


def test_a_long_log_has_the_same_outages_in_compiled_code(monkeypatch):
    minutes = traffic((50, 0.05), (1, 0), (30, 0.06), (100, 0.005), (24, 0.05), (5, 0))
    interpreted = find_outages(minutes, HOUR)
    monkeypatch.setattr("feature_repo.items.outages.COMPILED_FROM", 1)
    assert len(interpreted) > 1 and find_outages(minutes, HOUR) == interpreted
