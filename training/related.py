"""Makes the tables of related items from who chose what, and in which order.

Two items go together by FADE to the power of the number of choices between them. A user's first choice of an
item is the only one that counts, so nobody adds more than 1 to a pair.
"""

from collections.abc import Collection, Iterator, Sequence

import numpy as np
import polars as pl
from numba import njit

from feature_repo.items.counts import HORIZON, Span
from feature_repo.offline import sql
from feature_repo.offline.attribution import load_owned
from feature_repo.offline.buckets import EVERYONE
from feature_repo.offline.log import Log
from slatewise.clock import DAY
from slatewise.features import related
from slatewise.features.rates import popularity
from slatewise.features.schema import Floats, Ints
from slatewise.features.tape import Table
from training.cap import DAILY_CHOICES
from training.privacy import MIN_USERS

MAX_ITEMS = 100_000
MAX_CHOICES = 2_000_000  # the newest, for each table
FEWEST_USERS = 2  # of a pair, and of an item that has a record. Any other id may be somebody's secret
FADE, REACH = 0.87, 20
PRIOR = 50  # is added to each item's pairs, so that a rare item's factors stay small
ROUNDS, SPARE = 8, 10  # of the search for the factors, and the further ones that speed it


def make_tables(
    log: Log, times: Sequence[int], dislikes: Collection[str], ruled_out: Sequence[Span]
) -> tuple[list[str], Table]:
    """The items, and a table of the clicks and actions before each of the rising `times`."""
    since = times[0] - HORIZON
    counted = [f"timestamp BETWEEN {since:d} AND {times[-1] - 1:d}", "kind != 'identify'"]
    counted += [f"timestamp NOT BETWEEN {start:d} AND {end - 1:d}" for start, end in ruled_out]
    counted.append(f"(action IN {sql.listed(dislikes)}) IS NOT TRUE")

    def query(db: sql.Database) -> Iterator[tuple[list[str], Table]]:
        events = "SELECT kind, id, user_id, timestamp, bucket, item_id, action FROM log"
        load_owned(db, f"({events} WHERE kind IN ('click', 'action', 'identify'))", EVERYONE)
        choices = f"""
            CREATE TABLE choices AS
            SELECT hash(owner) AS person, item_id, min(timestamp) AS timestamp, hash(owner, item_id) AS tie
            FROM owned WHERE {" AND ".join(counted)} GROUP BY owner, item_id
            QUALIFY row_number() OVER (
                PARTITION BY person, min(owned.timestamp) // {DAY} ORDER BY min(owned.timestamp), tie
            ) <= {DAILY_CHOICES}"""
        listed = "SELECT DISTINCT id AS item_id, true AS listed FROM log WHERE kind = 'item'"
        items = f"""
            CREATE TABLE items AS
            SELECT item_id, row_number() OVER (ORDER BY count(*) DESC, hash(item_id)) - 1 AS item, needed
            FROM (SELECT item_id, if(listed, {FEWEST_USERS}, {MIN_USERS}) AS needed
                FROM choices LEFT JOIN ({listed}) USING (item_id))
            GROUP BY item_id, needed HAVING count(*) >= needed QUALIFY item < {MAX_ITEMS}"""
        for statement in choices, items:
            sql.run(db, statement)
        ids = sql.column(db, "SELECT item_id FROM items ORDER BY item")
        tables = related.blank(len(times), len(ids))
        tables["since"] = times
        for table, time in zip(tables, times, strict=True):
            newest = f"""
                FROM (FROM choices WHERE timestamp < {time:d}
                    ORDER BY timestamp DESC, tie LIMIT {MAX_CHOICES})
                JOIN items USING (item_id) SELECT person, item, timestamp
                QUALIFY count(*) OVER (PARTITION BY item) >= needed ORDER BY person, timestamp, tie"""
            fill(table, sql.run(db, newest).pl())
        yield ids, tables

    [found] = log.read(lambda db: list(query(db)), max(since, 0), times[-1])
    return found


def fill(table: np.void, choices: pl.DataFrame) -> None:
    """`choices` has `person`, `item` and `timestamp`, with each person's together and in order."""
    if choices.is_empty():
        return
    size = len(table["users"])
    person, item, timestamp = (choices[name].to_numpy() for name in ("person", "item", "timestamp"))
    table["users"][:] = np.bincount(item, minlength=size)
    for column, half_life in enumerate(related.HALF_LIVES.values()):
        counts = np.bincount(item, 2 ** ((timestamp - timestamp.max()) / half_life), size)
        table["trends"][:, column] = popularity(counts, counts.sum())
    pairs = _times_pairs(person, item, np.ones((size, 1), np.float32))[:, 0]
    if pairs.any():
        table["factors"][:] = _factors(person, item, pairs)
        _find_neighbours(
            person, item, item.argsort(kind="stable"), pairs, table["neighbours"], table["lifts"]
        )


def _factors(person: Ints, item: Ints, pairs: Floats) -> Floats:
    """The leading eigenvectors of the normalised pair counts. Popularity, the first, is left out."""
    scale = ((pairs + PRIOR) ** -0.5)[:, None]
    product = np.random.default_rng(0).standard_normal((related.WIDTH + SPARE, len(pairs)), np.float32).T
    for _ in range(ROUNDS):
        basis = np.linalg.qr(product)[0]
        product = scale * _times_pairs(person, item, np.ascontiguousarray(scale * basis))
    values, turn = np.linalg.eigh(basis.T @ product)
    vectors = (basis @ turn * np.sqrt(values.clip(0)))[:, ::-1] * scale * np.sqrt(pairs.sum())
    # Among groups that never meet, popularity is a mix of the leading vectors, and not the first alone.
    mean = pairs @ vectors
    vectors -= np.outer(vectors @ mean, mean) / (mean @ mean + 1e-12)
    kept = vectors[:, : related.WIDTH] * (pairs > 0)[:, None]
    return np.pad(kept, ((0, 0), (0, related.WIDTH - kept.shape[1])))


@njit(cache=True, fastmath=True)
def _times_pairs(person: Ints, item: Ints, vectors: Floats) -> Floats:
    """The matrix of pair counts times `vectors`, by a fading sum along each history in both directions."""
    out, carried = np.zeros_like(vectors), np.zeros(vectors.shape[1], np.float32)
    for first, step in (0, 1), (len(item) - 1, -1):
        for at in range(first, first + step * len(item), step):
            if at == first or person[at] != person[at - step]:
                carried[:] = 0
            for column in range(len(carried)):
                out[item[at], column] += carried[column]
                carried[column] = np.float32(FADE) * carried[column] + vectors[item[at], column]
    return out


@njit(cache=True)
def _find_neighbours(
    person: Ints, item: Ints, by_item: Ints, pairs: Floats, neighbours: Ints, lifts: Floats
) -> None:
    """For each item, those whose count with it lies furthest beyond chance."""
    counts, users, met = np.zeros(len(pairs)), np.zeros(len(pairs), np.int32), np.empty(len(pairs), np.int64)
    total, size, weights = pairs.sum(), 0, FADE ** (np.arange(REACH + 1) - 1.0)
    for place, at in enumerate(by_item):
        own = item[at]
        for near in range(max(0, at - REACH), min(len(item), at + REACH + 1)):
            if near != at and person[near] == person[at]:
                other = item[near]
                if not users[other]:
                    met[size], size = other, size + 1
                counts[other] += weights[abs(near - at)]
                users[other] += 1
        if place + 1 < len(by_item) and item[by_item[place + 1]] == own:
            continue
        beyond, slot = np.zeros(neighbours.shape[1]), 0  # the slot of the least
        for other in met[:size]:
            expected = pairs[own] * pairs[other] / total
            surprise = (counts[other] - expected) / np.sqrt(expected + 1)
            if users[other] >= FEWEST_USERS and surprise > beyond[slot]:
                beyond[slot], neighbours[own, slot] = surprise, other
                lifts[own, slot] = np.log((counts[other] + 1) / (expected + 1))
                slot = int(beyond.argmin())
            counts[other] = users[other] = 0
        size = 0
