"""Loads files straight into the stores, through the same validation and the same `Ingest` as the stream."""

import tempfile
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from tqdm import tqdm

from feature_repo.offline.folders import open_offline
from feature_repo.offline.imports import begin_import, imports, update_import
from feature_repo.offline.snapshot import around, reach
from slatewise.errors import UsageError
from slatewise.settings import Settings
from slatewise.shards import map_shards, same_workers
from streaming.files import Row
from streaming.importing.checking import check_rows
from streaming.importing.joins import count_joins
from streaming.importing.loading import PLURALS, load_shard
from streaming.importing.rejects import Rejects
from streaming.importing.staged import Staged

# `extended` rows add items to a known list, `forgotten` ones belong to erased users, and `expired` ones are
# older than retention allows.
COUNTS = *PLURALS.values(), "extended", "duplicates", "forgotten", "expired", "rejected"


def import_rows(
    settings: Settings, rows: Iterable[Row], *, check: bool = False, files: Sequence[str] = ()
) -> dict[str, Any]:
    """Store and materialize the rows, and count them. With `check`, only count."""
    counts, offline = Counter(dict.fromkeys(COUNTS, 0)), open_offline(settings)
    with same_workers(settings):
        with Rejects(settings) as rejects, tempfile.TemporaryDirectory(prefix="slatewise-") as scratch:
            staged, days = Staged(Path(scratch)), set[int]()
            rows = tqdm(rows, "reading", unit=" rows", delay=1, disable=None)
            for checked in check_rows(settings, rows, rejects):
                staged.add(checked.part)
                days |= around(checked.part.days, reach(settings))
                counts.update(checked.dropped)
            joins = count_joins(settings, staged.rows(), days)
            import_id = None if check else begin_import(offline, list(files))
            load = partial(load_shard, settings, import_id, days)
            has_workers = len(staged.parts) > 1  # they validated the parts
            meanwhile = _load_materializing if import_id and has_workers else None
            for own in map_shards(settings, load, staged, "loading", meanwhile):
                counts.update(own)
            counts["rejected"] = rejects.count
            report = {
                "import_id": import_id,
                **counts,
                "joins": joins,
                "first_rejected": rejects.first,
                "rejects_file": None if check else rejects.keep(),
            }
        if import_id:
            from feature_repo.materialize import materialize

            update_import(offline, import_id, counts=dict(counts))
            materialize(settings)
    return report


def _load_materializing() -> None:
    """Its libraries take over a second to import, which is best spent while this process only waits."""
    import_module("feature_repo.materialize")
    import_module("feature_repo.feast_store")


def undo_import(settings: Settings, import_id: str) -> int:
    """Take out the events that nothing else brought. Returns their number."""
    from feature_repo.materialize import materialize

    offline = open_offline(settings)
    if import_id not in (one.id for one in imports(offline)):
        raise UsageError(f"there is no import {import_id!r}: `slatewise imports` lists them")
    materialize(settings, feast=False)  # so that the count is of this import alone
    update_import(offline, import_id, undone=True)
    return int(materialize(settings)["events"])
