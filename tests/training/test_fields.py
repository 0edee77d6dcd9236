import random
from itertools import product

import pytest

from slatewise.features.terms import Text
from training.fields import choose_columns, find_leaks
from training.privacy import Holders


def test_fields_are_used_or_left_out_with_a_reason():
    rows = [
        {
            "kind": "abc"[n % 3],
            "tags": ["x", "yz"[n % 2]],
            "price": n * 1.5,
            "shop_id": n % 7,
            "on_sale": n % 2 == 0,
            "story": f"a long tale about the {'abcde'[n % 5]}ish thing numbered {n}",
            "image": [n / 7, 1.0, -n / 3],
            "sku": f"s{n}",
            "currency": "EUR",
            "age": n,
            "empty": None,
        }
        for n in range(100)
    ]
    columns, left_out = choose_columns(rows, Holders([], rows), ignored={"age"}, leaks=())
    assert [(field.name, bool(field.knots), field.slots) for field in columns.fields] == [
        ("kind", False, 1),
        ("on_sale", False, 1),
        ("price", True, 1),
        ("shop_id", True, 1),
        ("shop_id", False, 1),
        ("story", False, 1),
        ("tags", False, 2),
    ]
    assert left_out.keys() == {"sku", "currency", "age"}
    assert columns.texts.fields == [Text("story", 9, prose=True)] and columns.spans == {"image": slice(2, 5)}
    assert "ignore_fields" in left_out["age"]


def test_a_title_is_text_also_where_each_product_comes_in_many_sizes():
    names = ["".join(letters) for letters in product("abcdef", repeat=3)]
    rows = [
        {
            "product_name": name,
            "titel": f"Hut aus {name}",
            "brand_name": name,
            "delivery": f"free by {name[0]}",
        }
        for name in names * 8
    ]
    columns, _ = choose_columns(rows, Holders([], rows), (), ())
    assert [text.name for text in columns.texts.fields] == ["product_name", "titel"]


@pytest.mark.parametrize("rate", [0.005, 0.3])
def test_fields_that_give_the_click_away_are_found_and_strong_honest_ones_are_not(rate):
    draw = random.Random(0)
    scores = [draw.random() for _ in range(10_000)]
    clicked = [draw.random() < 3 * rate * score**2 for score in scores]
    rows = [
        {"score": score, "band": str(int(score * 10)), "seconds": hit * draw.uniform(1, 60), "opened": hit}
        | ({"dwell": draw.uniform(1, 60)} if hit and draw.random() < 0.6 else {})
        | ({} if hit else {"skipped_after": draw.random()})
        for score, hit in zip(scores, clicked, strict=True)
    ]
    assert find_leaks(rows, clicked, 0.1) == {"seconds", "opened", "dwell", "skipped_after"}


def test_a_dwell_time_is_found_though_a_tenth_of_the_clicks_were_lost():
    draw = random.Random(0)
    opened = [draw.random() < 0.1 for _ in range(10_000)]
    rows = [
        {"seconds": hit * draw.random(), "noise": draw.random()} | ({"dwell": 5} if hit else {})
        for hit in opened
    ]
    clicked = [hit and draw.random() < 0.9 for hit in opened]
    assert find_leaks(rows, clicked, 0.5, 0.85) == {"seconds", "dwell"}
