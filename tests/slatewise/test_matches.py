"""The compiled features of text and vectors against plain Python."""

import math
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from slatewise.clock import HOUR
from slatewise.events import Action
from slatewise.features.schema import Columns
from slatewise.features.terms import Text, Texts
from slatewise.features.vectors import find_vector
from slatewise.state import UserState
from tests.slatewise.shop import COLUMNS, SCHEMA, T, features, make_predictor, slate

ITEMS = {
    "a": {"title": "red red wool hat", "kind": "hat", "image": [1.0, 0.1, 0.2]},
    "b": {"title": "blue hat", "kind": "hat", "image": [0.9, -0.3, 0.4]},
    "c": {"title": "red running boot", "kind": "boot", "image": [-0.5, 0.6, 0.7]},
    "d": {"kind": "boot"},
}
RARITY = {"red": 0.5, "hat": 0.3, "boot": 0.4}
WORTH = {"hat": [-1, 2, 0.5, 0.25], "wool": [0.1, 0.2, 0.3, 0.4]}
IMAGE = find_vector("image", [ITEMS[item]["image"] for item in "abc"])
TEXTS = Texts([Text("title", 4, prose=True), Text("kind", 1, prose=False)], RARITY, WORTH)
PREDICTOR = make_predictor(
    replace(
        SCHEMA,
        item=Columns(COLUMNS.fields, [IMAGE], TEXTS),
        request=Columns([], [replace(IMAGE, name="request.photo")]),
        queries=True,
    ),
    [(item, 0, fields) for item, fields in ITEMS.items()],
)


def weights(text):
    found = {word: RARITY.get(word, 1) * count**0.5 for word, count in Counter(text.split()).items()}
    return {word: weight / math.hypot(*found.values()) for word, weight in found.items()}


def product(one, other):
    return sum(weight * other.get(word, 0) for word, weight in one.items())


def plain(item, chosen, query, photo):
    """`chosen` are the newest first."""
    own, before = ITEMS.get(item, {}), [ITEMS.get(one, {}) for one in chosen]
    title, titles = weights(own.get("title", "")), [weights(one.get("title", "")) for one in before]
    image, asked_image, *images = IMAGE.encode(
        [own.get("image"), photo, *(one.get("image") for one in before)]
    )
    found = {"match.request.photo.image": image @ asked_image}
    for name, cosines in (
        ("title", [product(title, one) for one in titles]),
        ("image", [image @ one for one in images]),
    ):
        found[f"chosen.{name}.usual"] = sum(cosines) / max(1, len(cosines)) ** 0.5
        found[f"chosen.{name}.lately"] = sum(cosine * 0.7**age for age, cosine in enumerate(cosines))
        found[f"chosen.{name}.nearest"] = max(cosines, default=0)
    found["chosen.title.nearest"] = sum(
        weight * max((one.get(word, 0) for one in titles), default=0) for word, weight in title.items()
    )
    asked = weights(query)

    def covered(text):
        return product(asked, dict.fromkeys(text.split(), 1)) / (sum(asked.values()) or 1)

    for name in "title", "kind":
        found[f"query.{name}.covered"] = covered(own.get(name, ""))
        found[f"query.{name}.cosine"] = product(asked, weights(own.get(name, "")))
    holds = [{word: word in own.get(name, "").split() for word in asked} for name in ("title", "kind")]
    found["query.worth"] = sum(
        np.dot(WORTH[word], [1, holds[0][word] or holds[1][word], holds[0][word], holds[1][word]])
        for word in asked.keys() & WORTH.keys()
    )
    share = covered(f"{own.get('title', '')} {own.get('kind', '')}")
    return found | {"query.given": bool(query), "query.covered": share, "query.whole": share > 0.999}


items = st.sampled_from("abcde")
requests = st.tuples(
    st.lists(items, min_size=1, unique=True),
    st.lists(items, max_size=6),
    st.lists(st.sampled_from(["red", "hat", "boot", "wool", "green"]), max_size=3).map(" ".join),
    st.sampled_from([None, [0.3, 0.2, -0.1]]),
)


@given(st.lists(requests, min_size=1, max_size=3))
def test_matches_with_the_query_and_with_what_was_chosen(asked):
    lists, expected = [], []
    for shown, chosen, query, photo in asked:
        state = UserState()
        state.fold([Action("u", "view", T - age, item) for age, item in enumerate(chosen)], HOUR)
        lists.append((state, slate(shown, fields={"query": query, "photo": photo})))
        expected += [plain(item, chosen, query, photo) for item in shown]
    found = features(PREDICTOR, *lists).select(*expected[0]).to_numpy()
    assert found == pytest.approx(np.array([list(one.values()) for one in expected], float), abs=0.02)


def test_a_displays_own_text_vector_and_query_count_as_the_catalogues_and_the_requests_do():
    own = ITEMS["c"] | {"query": "red boot"}
    moved = features(PREDICTOR, (UserState(), slate("a", item_fields=[own], fields={"photo": [1, 2, 3]})))
    listed = features(PREDICTOR, (UserState(), slate("c", fields={"query": "red boot", "photo": [1, 2, 3]})))
    assert moved["query.whole"][0] == 1
    assert moved.select("^(query|match).*$").equals(listed.select("^(query|match).*$"))
