"""A sentence encoder, which gives each item and each query one more vector field.

Items' vectors are kept on disk beside the downloaded models, so a machine embeds each text once. Queries are
their users' own, and stay in memory.
"""

import sqlite3
from collections.abc import Sequence
from contextlib import closing
from functools import cache, lru_cache
from hashlib import sha256
from importlib import import_module
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from slatewise.errors import SlatewiseError
from slatewise.events import Fields, Value
from slatewise.features.text import MAX_CHARACTERS

SENTENCE = "sentence vector"  # no field's own name has a space
_PROBE, _PROBE_NUMBERS = "A red coat for a rainy day", 16
_BATCH = 256


class Encoder(Struct, frozen=True):
    """`probe` begins the vector of a fixed sentence. It tells if the weights under `name` have changed."""

    name: str
    probe: tuple[float, ...]
    fields: tuple[str, ...]  # whose values make an item's text

    @classmethod
    def open(cls, name: str, fields: Sequence[str]) -> Encoder:
        return cls(name, _load(name, "items")[1], tuple(fields))

    def with_vectors(self, items: Sequence[Fields]) -> list[Fields]:
        texts = [
            ". ".join(str(item[name])[:MAX_CHARACTERS] for name in self.fields if item.get(name))
            for item in items
        ]
        found = self._of_items(sorted(set(texts) - {""}, key=len))  # a batch is padded to its longest
        return [item | {SENTENCE: found.get(text)} for item, text in zip(items, texts, strict=True)]

    def of_queries(self, queries: Sequence[Value]) -> list[Value]:
        texts = [query[:MAX_CHARACTERS].strip() if isinstance(query, str) else "" for query in queries]
        distinct = tuple(sorted(set(texts) - {""}))
        found = (_of_one_query if len(distinct) == 1 else _of_queries)(self, distinct)
        return list(map(found.get, texts))

    def model(self, purpose: str) -> Any:
        """A copy for each purpose, so that a request never waits for a batch of items."""
        model, probe = _load(self.name, purpose)
        if not np.allclose(probe, self.probe, atol=1e-3):
            raise SlatewiseError(
                f"the encoder {self.name} has changed since the model was trained: train again"
            )
        return model

    def _of_items(self, texts: list[str]) -> dict[str, Any]:
        keys, found = {text: sha256(text.encode()).digest()[:16] for text in texts}, dict[str, Any]()
        with closing(self._stored()) as db:
            for start in range(0, len(texts), _BATCH):
                some = texts[start : start + _BATCH]
                query = f"SELECT key, vector FROM vectors WHERE key IN ({','.join('?' * len(some))})"
                stored = dict(db.execute(query, [keys[text] for text in some]))
                if new := [text for text in some if keys[text] not in stored]:
                    vectors = self.model("items").encode_document(new, show_progress_bar=False)
                    rows = [
                        (keys[text], one.astype("<f4").tobytes())
                        for text, one in zip(new, vectors, strict=True)
                    ]
                    with db:
                        db.executemany("INSERT OR IGNORE INTO vectors VALUES (?, ?)", rows)
                    stored.update(rows)
                found |= {text: np.frombuffer(stored[keys[text]], "<f4") for text in some}
        return found

    def _stored(self) -> sqlite3.Connection:
        folder = _library("huggingface_hub").cached_assets_path("slatewise")
        name = sha256(f"{self.name} {np.round(self.probe, 2) + 0}".encode()).hexdigest()[:16]
        db = sqlite3.connect(folder / f"{name}.db", timeout=60)
        db.execute("CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector BLOB)")
        return db


def _of_queries(encoder: Encoder, texts: tuple[str, ...]) -> dict[str, Any]:
    vectors = encoder.model("queries").encode_query(list(texts), show_progress_bar=False) if texts else ()
    return dict(zip(texts, vectors, strict=True))


_of_one_query = lru_cache(4096)(_of_queries)


@cache
def _load(name: str, purpose: str) -> tuple[Any, tuple[float, ...]]:
    try:
        model = _library("sentence_transformers").SentenceTransformer(name, device="cpu")
    except (OSError, ValueError) as error:
        reason = " ".join(str(error).split())[:300]
        raise SlatewiseError(f"cannot load the text_encoder {name}: {reason}") from None
    probe: NDArray[np.float32] = model.encode_document(_PROBE, show_progress_bar=False)
    return model, tuple(probe[:_PROBE_NUMBERS].tolist())


def _library(name: str) -> Any:
    """Imported late, since it takes seconds and may not be needed."""
    try:
        return import_module(name)
    except ImportError:
        raise SlatewiseError("text_encoder needs more libraries: pip install 'slatewise[text]'") from None
