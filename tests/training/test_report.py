import math
import os
import subprocess
from html.parser import HTMLParser

import numpy as np
import polars as pl
import pytest

from slatewise.features.arrays import Factor
from slatewise.features.schema import Curve
from slatewise.slate import Slate
from slatewise.state import UserState
from tests.servers import program
from training.accuracy import Metrics, measure
from training.gate import Verdict
from training.lift import Lift
from training.report import Denoising, Epoch, RunReport, render
from training.report.chart import BOTTOM, LEFT, RIGHT, TOP, chart
from training.report.derive import cut_backtest, weigh_clicks
from training.report.run import Example, PastClick
from training.validation import Check, Measure, Validation

HOSTILE = "\"'></title></svg><script>document.body.remove()</script><img src=x>{{ 7 * 7 }} &lt; ü"
BROWSER_FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
    *["--no-sandbox"] * (os.geteuid() == 0),
]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = [], [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def rows():
    """Predictions that are exact, with a position bias of 1/position."""
    random, count = np.random.default_rng(0), 40_000
    score, position = random.uniform(0, 0.8, count), np.arange(count) % 4 + 1
    columns = {"list": np.arange(count) // 4, "position": position, "score": score, "ctr": score / position}
    return pl.DataFrame(columns).with_columns(
        clicked=pl.col("ctr") > random.random(count), new_user=pl.col("list") < 100, new_item=False
    )


def test_a_backtest_is_cut_by_prediction_position_and_segment(rows):
    found = cut_backtest(rows, measure)
    predicted = [rate.predicted for rate in found.calibration]
    assert len(predicted) == 10
    assert predicted == sorted(predicted)
    assert [rate.actual for rate in found.calibration] == pytest.approx(predicted, abs=0.02)
    assert [slot.bias for slot in found.positions] == pytest.approx([1, 1 / 2, 1 / 3, 1 / 4])
    sizes = {name: metrics.rows for name, metrics in found.segments.items()}
    assert sizes == {"New users": 400, "Returning users": 39_600, "Known items": 40_000}
    assert [math.isnan(metrics.ndcg) for metrics in found.segments.values()] == [False, False, True]


@pytest.mark.parametrize(
    "points",
    [[], [(1, 0)], [(1, 0.3), (2, 0.3)], [(1, 0.40001), (2, math.nan), (30, 0.40002)], [(1, 1e30), (2, 0)]],
)
def test_any_line_is_drawn_inside_its_frame(points):
    drawn = chart({"line": points}, whole_x=True)
    assert len(drawn.lines["line"]) == sum(math.isfinite(y) for _, y in points)
    assert all(LEFT <= x <= RIGHT and TOP <= y <= BOTTOM for x, y in drawn.lines["line"])
    assert len({label for _, label in drawn.y_ticks}) == len(drawn.y_ticks) > 1


def test_a_run_that_validation_stopped_has_a_report(tmp_path):
    check = Check(Measure(0, "clicks", 0, "no clicks", 47, 199), passed=False)
    run = RunReport(0, "Validation stopped the run", Validation([check], [str(check)], [0], 0, None))
    page = Page(render(run))
    assert "1970-01-01: no clicks (clicks: 0, expected 47 to 199)" in page.text
    assert "svg" not in page.tags


def test_the_lift_comes_first_with_its_interval_its_verdict_and_its_curve(tmp_path):
    run = RunReport(0, "Model 1 was promoted", Validation([], [], [], 0, None), Verdict(True, []))
    run.metrics = {"Candidate": Metrics(5, 1, 1, 0.5, 0.5, 0.5, 1.0)}
    run.objective = {"click": 1, "hate": -50}
    run.lift = {
        "click": Lift(0.05, 0.012, 0.09, "better"),
        "hate": Lift(-0.2, math.nan, math.nan, "cannot tell yet"),
        "revenue": Lift(math.nan, math.nan, math.nan, "cannot tell yet"),
    }
    run.curves = {"": Curve(0.5, 0.3, 1, 1), "search": Curve(1, 0.9, 1.1, 1.5, 1234)}
    text = " ".join(Page(render(run)).text.split())
    lift = text[: text.index("AUC")]
    assert "click +5.0% +1.2% to +9.0% better hate -20.0% too few to bound cannot tell yet" in lift
    assert "click + -50 × hate" in lift and "revenue" not in lift
    assert "any other 10% to 50% a prior" in lift and "search 8% to 13% 1,234 random swaps" in lift


@pytest.mark.slow
def test_in_a_browser_every_value_stays_text_and_nothing_is_fetched(tmp_path, rows):
    def marked(place):
        places.append(place + HOSTILE)
        return places[-1]

    places = []
    undefined = Metrics(5, 1, 0, math.nan, 0.125, math.nan, math.nan)
    check = Check(Measure(0, marked("count"), 0, marked("cause"), 1), passed=False)
    item = marked("click")
    run = RunReport(
        0,
        marked("outcome"),
        Validation([check], [], [0], 0, 0),
        Verdict(False, [marked("reason")]),
        {marked("fact"): marked("value")},
        {marked("model"): undefined},
        {"click": undefined, marked("goal"): undefined},
        {marked("objective"): 2.0},
        {marked("lift"): Lift(0.1, math.nan, math.nan, "cannot tell yet")},
        {marked("surface"): Curve(0.5, 0.3, 1, 1)},
        {Factor("action", marked("action")): 0.2, Factor("field", marked("field")): 0.1},
        [Epoch(0.5, 0.4), Epoch(0.3, math.nan)],
        [marked("used")],
        {marked("unused"): marked("why")},
        Denoising("dcf", 0.05, 12_345, 617, 616, {0.0: 0.41, 0.05: 0.4}),
        cut_backtest(rows, measure),
        [Example(marked("item"), 0.25, 1, [PastClick(item, [(1, marked("neighbour")), (2, item)], 1.0)])],
    )
    (tmp_path / "run.html").write_text(render(run))
    command = [program("chromium"), *BROWSER_FLAGS, f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom"]
    shown = subprocess.run(
        [*command, (tmp_path / "run.html").as_uri()], capture_output=True, text=True, check=True, timeout=120
    )
    page = Page(shown.stdout)
    assert [place for place in places if place not in page.text] == []
    assert ("title", f"2: {item}") in page.attributes
    assert not {"script", "img", "link"} & set(page.tags)
    assert not {"src", "href"} & dict(page.attributes).keys()
    assert page.tags.count("svg") == 4
    assert "12,345 clicks, 617 were dropped" in page.text
    assert "nan" not in page.text.split()


@pytest.mark.slow
def test_a_real_run_has_its_charts_and_clicks(trained):
    [report] = (trained.home / "reports").iterdir()
    page = Page(report.read_text())
    assert "Model 1 was promoted" in page.text
    assert page.tags.count("svg") == 4
    factors, _, clicks = report.read_text().partition("Clicks inside their lists")
    assert clicks.count("<meter") == page.attributes.count(("class", "clicked")) >= 9
    assert factors.count("<meter") >= 5 and "The field category" in page.text
    assert (
        page.text.index("Against the order shown") < page.text.index("What matters") < page.text.index("NDCG")
    )
    assert "IMM" not in page.text


def test_a_click_is_drawn_in_its_place_with_its_own_weight_for_the_best_item():
    class Fixed:
        encode = staticmethod(len)
        score = staticmethod(
            lambda *_: ({"click": np.array([0.1, 0.5])}, np.array([[0.9, 0.1], [0.25, 0.75]]))
        )

    state, slate = UserState(), Slate("next", 9, ["x", "y"], [1, 2])
    state.put([Slate("r", 0, ["a", "b", "c"], [2, 3, 7], clicks={"c": (1, 0), "b": (2, 0)})], window=9)
    shown = [(2, "a"), (3, "b"), (7, "c")]
    drawn = [PastClick("b", shown, 0.75), PastClick("c", shown, 0.25)]
    assert weigh_clicks(Fixed, [(state, slate)]) == [Example("y", 0.5, 2, drawn)]
