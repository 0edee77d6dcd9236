"""The network's sizes, which a bundle stores beside its weights."""

from msgspec import Struct


class Sizes(Struct, frozen=True):
    width: int = 16
    tower: tuple[int, ...] = (64, 32)
    residual: bool = True  # False gives the article's form, with no short path from a click to the score
