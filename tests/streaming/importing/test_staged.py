import pytest

from feature_repo.offline.buckets import bucket, bucket_range
from feature_repo.offline.event_rows import decode
from slatewise.events import Click
from streaming.importing.staged import SHARD_PARTS, PartWriter, Staged, read_pieces


@pytest.mark.parametrize("shards", [1, 2, 4, 16])
def test_each_event_reaches_its_shard_once_however_many_shards_a_pile_holds(tmp_path, monkeypatch, shards):
    monkeypatch.setattr("streaming.importing.staged.PILES", 4)
    parts, staged = shards * SHARD_PARTS, Staged(tmp_path)
    events = [Click(f"u{n % 97}", "list", n, "a") for n in range(500)]
    staged.add(PartWriter(0).finish())
    for part in range(parts - 1):
        writer = PartWriter(0)
        writer.add(events[part :: parts - 1])
        staged.add(writer.finish())
    dealt = []
    for shard, pieces in staged:
        own = list(map(decode, read_pieces(pieces)["event"].to_pylist()))
        first, last = bucket_range(shard)
        assert shard[1] == shards and all(first <= bucket(event.user_id) <= last for event in own)
        dealt += own
    assert sorted(dealt, key=lambda event: event.timestamp) == events
