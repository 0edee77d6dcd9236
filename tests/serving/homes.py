"""Homes to serve from."""

import csv
import shutil

import msgspec
from msgspec.structs import replace

from slatewise import clock
from slatewise.api import parse_request
from slatewise.messages import parse


def stream(settings, *messages):
    from feature_repo.users.ingest import Ingest

    Ingest(settings).write([parse(msgspec.json.encode(one), arrival=clock.now()) for one in messages])


def feed(settings, *messages):
    from feature_repo.materialize import materialize

    stream(settings, *messages)
    materialize(settings, feast=False)


def item(item_id, available=None, **fields):
    return {"type": "item", "item_id": item_id, "fields": fields, "available": available}


def visit(user_id, impression_id, timestamp, items, clicked=()):
    ids = {"user_id": user_id, "impression_id": impression_id, "timestamp": timestamp}
    return [{"type": "impression", "items": items, **ids}] + [
        {"type": "click", "item_id": one, **ids} for one in clicked
    ]


def ask(scorer, now=None, **request):
    return scorer.rank(parse_request(msgspec.json.encode(request)), now)


def ids(response):
    return [one.item_id for one in response.items]


def scores(response):
    return {one.item_id: one.score for one in response.items}


def backtest_scores(settings, since, folder):
    from training.evaluate import evaluate

    evaluate(settings, since=since, scores=folder / "scores.csv")
    with (folder / "scores.csv").open() as file:
        return {(row["impression_id"], row["item_id"]): float(row["score"]) for row in csv.DictReader(file)}


def search_results():
    """200 candidates in an engine's order, some with a price of their own."""
    numbers = [7 * at % 200 for at in range(200)]
    return [{"item_id": f"i{n}", "fields": {"price": 1.0 + n}} if n % 3 else f"i{n}" for n in numbers]


def with_two_models(trained, folder):
    """A copy of the trained home, serving model 1 from its stored vectors, with an unlike model 2."""
    import torch

    from feature_repo.users.ingest import Ingest
    from slatewise.model.bundle import Bundle
    from slatewise.registry import Registry

    home = shutil.copytree(trained.home, folder / "home")
    settings = replace(trained, home=home, store_deadline_ms=10_000, explore_share=0)
    registry = Registry(settings)
    bundle = Bundle.load(registry.folder("1"))
    noise = torch.Generator().manual_seed(0)
    for weights in bundle.network.ids, *bundle.network.fcfm.parameters():
        weights.data += 0.2 * torch.randn(weights.shape, generator=noise)
    assert registry.register(bundle.save, registry.facts("1")) == "2"
    Ingest(settings).reencode()
    return settings
