"""A row of features per displayed item, for gradient boosting. Each sees only strictly earlier events.

Besides the features, a table has `list`, `time` and `clicked`. Text columns are categories.
"""

import json

import numpy as np
import polars as pl
import polars.selectors as cs
import torch

from benchmarks.holdout import Holdout
from feature_repo.items.versions import Versions
from feature_repo.offline.log import Log
from slatewise import records
from slatewise.features.batch import make_batch
from slatewise.features.blocks.order import ORDER
from slatewise.features.schema import request_fields
from slatewise.model.factors import Blinds
from slatewise.model.network import Network
from slatewise.model.sizes import Sizes
from training.replay import requests

SKIPS = cs.starts_with("skips.")
PRIOR_VIEWS = 10


def handmade(holdout: Holdout) -> pl.DataFrame:
    """What a team would write: fields, click rates, overlap with past clicks, and the SKIPS columns.

    It shares no feature code with the product, and its counts do not wait for the whole minute.
    """
    rows, catalog = _displays(holdout), _catalog(holdout)
    rows = rows.join(catalog, on="item", how="left", maintain_order="left").with_row_index("row")
    prior = float(rows.filter(pl.col("time") < holdout.cut)["clicked"].to_numpy().mean())
    users = so_far(rows, "user").sort("row").select("shown", "clicks", rate=smoothed(prior))
    features = [users.select(pl.all().name.prefix("user."))]
    events = rows.select("row", "user", "time", "clicked_at", users["rate"].alias("user_rate"))
    for field in catalog.select(~cs.numeric()).columns:
        values = events.with_columns(value=rows[field])
        values = values.explode("value") if rows[field].dtype == pl.List else values
        values = values.drop_nulls("value").with_columns(pl.col("value").rank("dense"))
        everyones = (
            so_far(values, "value").group_by("row").agg(pl.mean("shown"), rate=smoothed(prior).mean())
        ).rename({"shown": f"{field}.shown", "rate": f"{field}.rate"})
        own = so_far(values, "user", "value").group_by("row")
        lift = smoothed(pl.col("user_rate")) / pl.col("user_rate")
        habits = own.agg(
            pl.sum("clicks").alias(f"{field}.overlap"),
            (pl.col("clicks") > 0).mean().alias(f"{field}.overlap_share"),
            pl.sum("shown").alias(f"skips.{field}.shown"),
            (pl.sum("clicks") / pl.sum("shown")).alias(f"skips.{field}.rate"),
            lift.log().sum().alias(f"skips.{field}.lift"),
        )
        for part in everyones, habits:
            features.append(rows[["row"]].join(part, on="row", how="left", maintain_order="left").drop("row"))
    return pl.concat([rows.drop("row", "user", "item", "clicked_at", cs.list()), *features], how="horizontal")


def same_inputs(holdout: Holdout) -> pl.DataFrame:
    """What the product's tower is given, with the position in place of the incoming order."""
    (examples, outcomes, _), schema = holdout.examples(None), holdout.prepared.dataset.schema
    batch = make_batch(examples, np.arange(len(examples.timestamps)))
    batch = batch._replace(features=batch.features * ~Blinds(schema, torch.from_numpy).columns(ORDER))
    lists = batch.list_of.numpy()
    numbers = torch.cat([Network(schema, Sizes()).dense(batch), batch.request_numbers[lists]], 1)
    tokens = torch.cat([batch.tokens[batch.rows], batch.request_tokens[lists]], 1)
    return pl.DataFrame(
        {"list": lists, "time": examples.timestamps[lists], "clicked": outcomes.clicked}
        | {"position": examples.positions}
        | {f"number.{at}": column for at, column in enumerate(numbers.numpy().T)}
        | {f"token.{at}": column for at, column in enumerate(tokens.numpy().T)}
    ).with_columns(cs.starts_with("token.").cast(pl.String))


def _displays(holdout: Holdout) -> pl.DataFrame:
    lists, window = [], holdout.settings.window
    for user, state, slate in requests(Log(holdout.settings), window, None, None):
        fields = request_fields(records.attributes(state.stamps), slate.fields, slate.surface)
        clicked_at = list(map(slate.joined(window).get, slate.items))
        shown = {"item": slate.items, "position": slate.positions, "clicked_at": clicked_at}
        lists.append({"user": user, "time": slate.timestamp} | shown | fields)
    table = pl.DataFrame(lists, schema_overrides={"clicked_at": pl.List(pl.Int64)}, infer_schema_length=None)
    rows = table.with_row_index("list").explode("item", "position", "clicked_at").drop(cs.by_dtype(pl.Null))
    return rows.with_columns(
        pl.col("user").rank("dense"), clicked=pl.col("clicked_at").is_not_null().cast(int)
    )


def _catalog(holdout: Holdout) -> pl.DataFrame:
    """Each item's first record, without the text fields that nearly every item has its own value of."""
    first = pl.concat(Versions(holdout.settings).history()).unique(
        "item_id", keep="first", maintain_order=True
    )
    fields = pl.DataFrame([json.loads(text) for text in first["fields"]], infer_schema_length=None)
    unique = [one.name for one in fields.select(cs.string()) if one.n_unique() > 0.9 * len(one)]
    return first.select(item="item_id").hstack(fields.drop(unique))


def so_far(rows: pl.DataFrame, *keys: str) -> pl.DataFrame:
    """The rows, with how often their keys had been `shown` and had `clicks` before their time."""
    shown = rows.select(*keys, "time", shown=1, clicks=0)
    clicks = rows.drop_nulls("clicked_at").select(*keys, time="clicked_at", shown=0, clicks=1)
    totals = (
        pl.concat([shown, clicks]).sort("time").with_columns(pl.col("shown", "clicks").cum_sum().over(keys))
    )
    found = rows.sort("time").join_asof(
        totals, on="time", by=keys, allow_exact_matches=False, check_sortedness=False
    )
    return found.with_columns(pl.col("shown", "clicks").fill_null(0))


def smoothed(prior: float | pl.Expr) -> pl.Expr:
    return (pl.col("clicks") + PRIOR_VIEWS * prior) / (pl.col("shown") + PRIOR_VIEWS)
