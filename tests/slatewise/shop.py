"""A catalogue small enough to work out by hand, and an untrained model of it."""

import json

import polars as pl
import torch

from slatewise.clock import HOUR, MINUTE
from slatewise.events import CLICK, DISPLAY, Click, Impression
from slatewise.features import kernel
from slatewise.features.examples import Collector
from slatewise.features.schema import Columns, Curve, Field, Goal, Schema
from slatewise.features.timeline import Period, Timeline
from slatewise.model.bundle import Bundle
from slatewise.model.network import Network
from slatewise.model.predictor import Predictor
from slatewise.model.sizes import Sizes
from slatewise.slate import Slate
from slatewise.state import UserState

T = 1000 * HOUR
COLUMNS = Columns(
    [
        Field("kind", ["hat", "shoe"]),
        Field("tags", ["x", "y", "z"], 2),
        Field("price", knots=[0, 10], ranks=[0, 1]),
    ]
)
SCHEMA = kernel.with_blocks(
    Schema(
        COLUMNS,
        Columns([Field("request.device", ["ios", "web"])]),
        ["", "a"],
        ["", "home"],
        0.1,
        actions=["view", "purchase"],
        goals=[Goal(name, (0.2, 0.01), [1, 100], [0.5, 1]) for name in ("purchase", "revenue")],
        curves={"": Curve(0.5, 0.3, 1, 0.8), "home": Curve(1, 0.9, 1.1, 1.2, 500)},
    )
)
VERSIONS = [("a", 0, {"kind": "hat"}), ("b", 0, {"kind": "hat"}), ("b", T + MINUTE, {"kind": "shoe"})]
COUNTS = [("a", T - MINUTE, 10, 1), ("b", T - MINUTE, 30, 9), ("a", T, 100, 0)]
ACTIONS = [("b", T - MINUTE, "purchase", 4), ("a", T - MINUTE, "share", 50), ("a", T, "purchase", 2)]


def make_predictor(schema=SCHEMA, versions=VERSIONS, actions=ACTIONS):
    torch.manual_seed(0)
    network = Network(schema, Sizes()).eval()
    versions = [(item, timestamp, json.dumps(fields)) for item, timestamp, fields in versions]
    frame = pl.DataFrame(versions, ["item_id", "valid_from", "fields"], orient="row")
    predictor = Predictor(Bundle.of(schema, Sizes(), HOUR, network), "1", [frame])
    clicks = [(*key, *kind) for *key, shown, hits in COUNTS for kind in ((DISPLAY, shown), (CLICK, hits))]
    steps = pl.DataFrame(clicks + actions, ["item_id", "minute", "action", "count"], orient="row")
    predictor.count(Timeline(0, lambda _: [Period(0, steps.clear(), [steps.sort("minute")])]))
    return predictor


def slate(items, timestamp=T + 1, **more):
    return Slate("now", timestamp, list(items), list(range(1, len(items) + 1)), **more)


def history(*more):
    state = UserState()
    lists = [Impression("u", key, T - age, list("abc"), [1, 2, 3]) for key, age in (("p", 20), ("q", 10))]
    state.fold([*lists, Click("u", "p", T - 15, "a"), Click("u", "q", T - 5, "c"), *more], HOUR)
    return state


def collected(predictor, *requests):
    collector = Collector(predictor.catalog, HOUR)
    for request in requests:
        collector.add(*request)
    return collector.finish(predictor.rates)


def features(predictor, *requests):
    """A row for each displayed item, and a named column for each feature."""
    names = [feature.name for feature in kernel.features(predictor.bundle.schema)]
    return pl.DataFrame(collected(predictor, *requests).features, names, orient="row")


def expected(predictor, state, shown):
    return predictor.score(state, predictor.encode(state.clicks), shown).expected
