"""Gives a schema the sentence encoder's vectors, and puts requests' vectors in the space of the items'."""

from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from feature_repo.items.versions import Versions
from slatewise.errors import SlatewiseError
from slatewise.events import Fields
from slatewise.features.encoder import SENTENCE, Encoder
from slatewise.features.schema import Schema
from slatewise.features.vectors import SAMPLED, find_vector
from slatewise.settings import Settings


def with_vectors(settings: Settings, schema: Schema, catalogue: Sequence[Fields]) -> Schema:
    """`catalogue` is a sample of the records."""
    alike = {vector.length: vector for vector in reversed(schema.item.vectors)}
    asked = [replace(alike.get(own.length, own), name=own.name) for own in schema.request.vectors]
    texts = sorted(schema.item.texts.fields, key=lambda text: text.slots)  # an encoder reads only the start
    prose = [text.name for text in texts if text.prose and text.name not in schema.per_display]
    if settings.text_encoder:
        if not prose:
            raise SlatewiseError(
                "text_encoder has no text to read: import items with a title or description, or unset it"
            )
        encoder = Encoder.open(settings.text_encoder, prose)
        for frame in Versions(settings).history():  # now, or each shard's process would embed them all
            for part in frame.iter_slices(SAMPLED):
                encoder.with_vectors(list(map(msgspec.json.decode, part["fields"])))
        sample = (row[SENTENCE] for row in encoder.with_vectors(catalogue[:: 1 + len(catalogue) // SAMPLED]))
        if vector := find_vector(SENTENCE, [one for one in sample if one is not None]):
            item = replace(schema.item, vectors=[*schema.item.vectors, vector])
            schema = replace(schema, item=item, encoder=encoder)
            asked += [replace(vector, name=f"request.{SENTENCE}")] * schema.queries
    return replace(schema, request=replace(schema.request, vectors=asked))
