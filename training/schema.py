"""A model's schema, from the catalogue, the click counts and a survey of the lists."""

from collections import Counter
from collections.abc import Collection, Iterator
from itertools import islice

import msgspec
import polars as pl
from msgspec.structs import replace

from feature_repo.items.counts import Counts
from feature_repo.items.versions import Versions
from feature_repo.offline.log import Log
from slatewise import records
from slatewise.events import CLICK, DISPLAY, QUERY, UNNAMED_CLICK, Fields, UserRecord, Value
from slatewise.features.examples import query_of
from slatewise.features.kernel import with_blocks
from slatewise.features.schema import QUERY_FIELD, Schema, request_fields
from slatewise.features.text import words
from slatewise.settings import Settings
from slatewise.state import UserState
from training.fields import choose_columns, find_leaks
from training.privacy import Holders
from training.query_words import weigh_query_words
from training.sampling import dislikes
from training.survey import Part, Split, Survey
from training.vectors import with_vectors

SAMPLED_ITEMS = 100_000
SAMPLED_USERS = 5000
MAX_ITEM_IDS = 200_000
MIN_DISPLAYS = 10
MAX_SURFACES = 50
MAX_ACTIONS = 8
MIN_ACTIONS = 10
MIN_QUERIES = 30
SAMPLED_BYTES = 100_000_000

_Displays = list[tuple[str, Fields, bool]]  # the item, its own fields, and whether it was clicked


def infer_schema(
    settings: Settings, split: Split, found: Survey, wanted: Collection[str]
) -> tuple[Schema, dict[str, str]]:
    """`wanted` are goals to learn however rare. Also returns the reason for each field that is left out."""
    sample = [(user_id, slate) for user_id, slate in found.sample if split.part(slate) == Part.FIT]
    slates = [slate for _, slate in sample]
    joined = [slate.joined(settings.window) for slate in slates]
    displays = [
        (item, fields, item in clicked)
        for slate, clicked in zip(slates, joined, strict=True)
        for item, fields in zip(slate.items, slate.item_fields or [{}] * len(slate.items), strict=True)
    ]
    shown, hits = [fields for _, fields, _ in displays], [hit for _, _, hit in displays]
    # The second test holds where the log lacks some of the clicks that the field knows of.
    leaks = find_leaks(shown, hits, share=0.1) | find_leaks(shown, hits, share=0.5, purity=0.85)
    newest = Versions(settings).at(split.until - 1)
    listed, people = _sampled(newest), [found.accounts.get(user, user) for user, _ in sample]
    # A table with a row per item has the request's fields among the item's.
    held = [(one, own) for one, slate in zip(people, slates, strict=True) for own in slate.item_fields or ()]
    holders, rows = Holders(held, list(listed.values())), _item_rows(listed, displays)
    searches = sum(bool(words(query_of(slate))) for slate in slates)
    searched = searches >= MIN_QUERIES and {QUERY, QUERY_FIELD}.isdisjoint(settings.ignore_fields)
    item, left_out = choose_columns(
        rows, holders, settings.ignore_fields, leaks, _other_values(displays), searched=searched
    )
    if searched := searched and bool(item.texts.fields):
        worth = weigh_query_words(item.texts, list(zip(people, slates, strict=True)), newest, settings.window)
        item = replace(item, texts=replace(item.texts, worth=worth))

    users = _user_attributes(settings, split, list(dict.fromkeys(user for user, _ in sample))[:SAMPLED_USERS])
    requests = [request_fields({}, slate.fields, slate.surface) for slate in slates]
    leaks = find_leaks(requests, [bool(clicked) for clicked in joined], share=0.5) - {"surface"}
    ignored = {scope + name for name in settings.ignore_fields for scope in ("", "user.", "request.")}
    held = [*zip(people, requests, strict=True), *((found.accounts.get(one, one), own) for one, own in users)]
    holders = Holders(held)
    request, more = choose_columns((own for _, own in held), holders, ignored, leaks, texts=False)
    more.pop("surface", None)

    shared = holders.labels("surface")
    surfaces = Counter(slate.surface for slate in slates if slate.surface in shared).most_common(MAX_SURFACES)
    click_rate = (sum(map(len, joined)) + 1) / (len(displays) + 2)
    names = ["", *(name for name, _ in surfaces)]
    counts = Counts(settings)
    item_ids, sampled = ["", *_item_ids(counts.between(split.since, split.until))], bool(split.sampler)
    if split.sampler:  # having an embedding must not give a held-out action away
        chosen = split.sampler.often_chosen(
            Log(settings), split.validation_from[0], MIN_DISPLAYS, MAX_ITEM_IDS
        )
        item_ids = list(dict.fromkeys([*item_ids, *chosen]))[:MAX_ITEM_IDS]
    schema = Schema(
        item,
        request,
        item_ids,
        names,
        click_rate,
        sorted(item.names.difference(*listed.values())),
        actions=_actions(counts.between(0, split.until), wanted, sampled),
        goals=found.goals.goals(wanted),
        curves=found.curves.curves(names),
        sampled=sampled,
        calibrated=not split.sampler or split.sampler.calibrated,
        dislikes=dislikes(settings),
        queries=searched,
    )
    schema = with_blocks(with_vectors(settings, schema, list(listed.values())))
    return schema, {name: why for name, why in (left_out | more).items() if name not in schema.names}


def _actions(counted: pl.DataFrame, wanted: Collection[str], sampled: bool) -> list[str]:
    """Those that get features of their own: the wanted goals, then the most frequent."""
    actions = counted.filter(~pl.col("action").is_in([DISPLAY, CLICK, *[UNNAMED_CLICK] * (not sampled)]))
    counts = dict(actions.group_by("action").agg(pl.sum("count")).rows())
    often = [name for name, count in counts.items() if count >= MIN_ACTIONS]
    return sorted(often, key=lambda name: (name not in wanted, -counts[name], name))[:MAX_ACTIONS]


def _sampled(newest: pl.DataFrame) -> dict[str, Fields]:
    """The attributes of some of the items."""
    step = 1 + max(len(newest) // SAMPLED_ITEMS, int(newest.estimated_size()) // SAMPLED_BYTES)
    sample = newest.gather_every(step)["item_id", "fields"]
    return {item: msgspec.json.decode(text) for item, text in sample.iter_rows()}


def _item_rows(listed: dict[str, Fields], displays: _Displays) -> list[Fields]:
    """A row for each item: its attributes, under the fields that it was first displayed with."""
    shown_with: dict[str, Fields] = {}
    for item, fields, _ in displays:
        if fields:
            shown_with[item] = fields | shown_with.get(item, {})
    rows = [fields | shown_with.pop(item, {}) for item, fields in listed.items()]
    return rows + list(islice(shown_with.values(), SAMPLED_ITEMS))


def _other_values(displays: _Displays) -> Iterator[tuple[str, Value]]:
    """The values that differ from those of the item's first display, as a query or a badge does."""
    first: dict[str, Fields] = {}
    for item, fields, _ in displays:
        if (usual := first.setdefault(item, fields)) != fields:
            yield from (
                (name, fields.get(name)) for name in usual | fields if usual.get(name) != fields.get(name)
            )


def _user_attributes(settings: Settings, split: Split, users: list[str]) -> Iterator[tuple[str, Fields]]:
    # Records are returned whatever their time, so this reads no lists or clicks.
    for user_id, events in Log(settings).by_user(until=0, users=users):
        state = UserState()
        for record in records.in_effect_order(event for event in events if isinstance(event, UserRecord)):
            if record.timestamp < split.until:
                state.record(record)
        yield user_id, request_fields(records.attributes(state.stamps), {}, "")


def _item_ids(counted: pl.DataFrame) -> list[str]:
    """The items shown often enough in the window to learn an embedding, most shown first."""
    often = counted.filter(pl.col("count") >= MIN_DISPLAYS, action=DISPLAY)
    return often.sort("count", "item_id", descending=True)["item_id"].head(MAX_ITEM_IDS).to_list()
