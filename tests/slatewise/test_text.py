import numpy as np
import pytest

from slatewise.features.content import Content
from slatewise.features.text import words
from slatewise.features.vectors import WIDTH, find_vector


@pytest.mark.parametrize(
    ("typed", "written"),
    [
        ("leon creme", "Léon: Cre\u0300me brûlée"),
        ("strasse lodz", "Straße in Łódź"),
        ("istanbul", "İSTANBUL"),
        ("ελκα", "Έλκα"),
        ("shoe dress battery movie niche watch", "Shoes, dresses, batteries, movies, niches & watches"),
        ("tomato bus house", "Tomatoes, buses, houses"),
        ("mens usb 3", "Men’s ＵＳＢ-3"),
        ("mens nike", "Men´s Nike™"),
        ("tshirt wifi shirt", "T-shirts with Wi-Fi"),
        ("跑步鞋", "男士轻便跑步鞋2024"),
        ("鞋", "男士轻便跑步鞋"),
        ("シューズ nike", "Nikeランニングｼｭｰｽﾞ"),
        ("รองเท้า", "รองเท้าวิ่งผู้ชาย"),
        ("운동화", "운동화를 샀다"),
        ("كتاب", "كِتَـاب جديد"),
        ("שלום", "שָׁלוֹם"),
        ("किताब", "नई किताब"),
        ("sale", ["2020", "2021", "2022", "on sale"]),
    ],
)
def test_what_is_typed_is_among_the_words_of_what_is_written(typed, written):
    assert words(typed) and set(words(typed)) <= set(words(written))


def test_unlike_words_stay_apart_and_addresses_dates_and_numbers_have_none():
    for one, other in ("wine", "win"), ("バス", "パス"), ("किताब", "कातिब"), ("news", "nest"):
        assert set(words(one)).isdisjoint(words(other))
    for value in (
        "https://example.org/red.png",
        "s3://shop/red.png",
        "/img/red.png",
        "2026-12-01 10:00:00",
        "data:image/png;base64,AA",
        7,
        ["0.5", "1e-3"],
    ):
        assert words(value) == []


def test_a_vector_keeps_its_neighbours_and_sizes_are_none():
    random = np.random.default_rng(0)
    kinds = random.normal(size=(20, 300))
    rows = (kinds[np.arange(200) % 20] + random.normal(size=(200, 300)) + 5).tolist()
    vector = find_vector("image", rows)
    encoded = vector.encode([*rows, list(map(str, rows[0])), rows[0][1:], None, [0] * 300])
    assert encoded.shape == (204, WIDTH) and not encoded[-3:].any()
    assert encoded[200] == pytest.approx(encoded[0], abs=1e-6)
    assert set(np.argsort(-encoded[:200] @ encoded[3])[:10] % 20) == {3}
    assert find_vector("sizes", [[38 + n % 5, 38.5 + n % 7] for n in range(200)]) is None
    assert find_vector("sizes", [[38, 40, 42]]) is None
    assert find_vector("vec", [[0.1, -0.3]]).length == 2


def test_a_new_item_is_near_those_with_its_words_codes_or_vector():
    random = np.random.default_rng(0)
    others = [
        {"title": f"The thing{n} of place{n % 50}", "shop_id": n % 9, "image": random.normal(size=8).tolist()}
        for n in range(200)
    ]
    records = [{"title": "Shrek"}, {"title": "Shrek 2"}, {"shop_id": 77}, *others]
    content = Content(records)
    new = content.encode([{"title": "Shrek 5"}, {"shop_id": 77}, {"image": others[4]["image"]}, {}])
    products = new @ content.encode(records).T
    assert set(np.argsort(-products[0])[:2]) == {0, 1}
    assert products[1:3].argmax(1).tolist() == [2, 7] and not new[3].any()
    assert Content([{"price": 1.5}]).encode([{"price": 2}]).shape == (1, 0)
    assert content.encode([]).shape == (0, content.width)
