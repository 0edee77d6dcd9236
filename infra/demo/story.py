"""History, training, one live click, and the model's figures."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec

from feature_repo.offline.log import Log
from feature_repo.online import open_online
from infra.command import Result
from infra.commands.training import figures_table
from infra.demo.modes import Embedded, Live
from infra.demo.products import named
from slatewise import clock
from slatewise.api import RankRequest, RankResponse
from slatewise.errors import SlatewiseError
from slatewise.registry import Registry
from slatewise.settings import Settings
from streaming.files import FileOptions, Row, read_rows
from streaming.simulator import Scenario, simulate

TRAINING_SHARE = 0.8
CLICKED_POSITION = 7


def history(files: Sequence[Path], options: FileOptions) -> Iterator[Row]:
    """The first row is read at once, so that a wrong file is refused before anything starts."""
    rows = read_rows(files, options) if files else _rows(map(named, simulate(Scenario())))
    if (first := next(rows, None)) is None:
        raise SlatewiseError("the files hold no events")
    return chain([first], rows)


class Story:
    def __init__(self, settings: Settings, mode: Embedded | Live, say: Callable[[str], None]) -> None:
        self._settings, self._mode, self._say = settings, mode, say

    def tell(self, rows: Iterable[Row]) -> Result:
        stored, cut, user_id = self._store(rows)
        trained, figures = self._train(cut)
        live = self._click(user_id, trained["model_version"])
        commands = self._mode.next_steps(user_id)
        lines = [
            f"\n4. On the last {figures['lists']:,} lists, which the model has not learned from:",
            figures_table({"Model": figures, "Click rate": figures["baseline"]}),
            f"The training report is {trained['report']}",
            f"\nTo rank again:\n  {commands['rank']}",
        ]
        if "down" in commands:
            lines.append(f"The services are still running. To stop them:\n  {commands['down']}")
        if shop_url := self._mode.open_shop():
            lines.append(f"The key that signs you in to the console:\n  {commands['key']}")
            lines.append(f"\nOpen the shop, click a product and watch the shelf change:\n  {shop_url}")
        about = {"home": str(self._settings.home), "embedded": isinstance(self._mode, Embedded)}
        model = {key: trained[key] for key in ("model_version", "promoted", "report")}
        backtest = figures | {"since": clock.to_iso(cut)}
        data = (
            about | stored | model | live | {"backtest": backtest, "commands": commands, "shop_url": shop_url}
        )
        return Result(data, "\n".join(lines))

    def _store(self, rows: Iterable[Row]) -> tuple[dict[str, int], int, str]:
        """Returns what the log then holds, the time that ends training, and the newest list's user."""
        self._say(f"\n1. Storing the history {self._mode.stores}.")
        rejected = self._mode.store(rows)
        times, clicks, newest = [], 0, (False, 0, "")
        for user_id, slate in Log(self._settings).slates():
            clicks += len(slate.clicks)
            if slate.items:
                times.append(slate.timestamp)
                newest = max(newest, (bool(slate.clicks), slate.timestamp, user_id))
        self._say(f"{len(times):,} impressions and {clicks:,} clicks stored, {rejected:,} rows rejected.")
        if not times:
            raise SlatewiseError(
                "there is no impression to learn from: `slatewise import --check FILE` says why"
            )
        cut = sorted(times)[int(TRAINING_SHARE * len(times))]
        return {"impressions": len(times), "clicks": clicks, "rejected": rejected}, cut, newest[2]

    def _train(self, cut: int) -> tuple[dict[str, Any], dict[str, Any]]:
        self._say(f"\n2. Training on the first {TRAINING_SHARE:.0%} of the lists, up to {clock.to_iso(cut)}.")
        from training.evaluate import evaluate
        from training.pipeline import train

        trained = train(self._settings, until=cut)
        assert trained  # only the other processes of a torchrun get None
        self._say(f"{trained['reason']}.")
        if not trained["promoted"]:
            Registry(self._settings).promote(trained["model_version"])
            self._say("The demo goes on with it all the same, as `slatewise promote` would.")
        return trained, evaluate(self._settings, since=cut)

    def _click(self, user_id: str, version: str) -> dict[str, Any]:
        """Show the user their recommendations, have them click one, and rank the same items again."""
        before = self._mode.rank(RankRequest(user_id, explore=0), version)
        items = [item.item_id for item in before.items]
        if not items:
            raise SlatewiseError("no item of the log is available to recommend")
        clicked = items[:CLICKED_POSITION][-1]
        self._say(f"\n3. User {user_id!r} is shown {len(items)} items, ranked {self._mode.ranks}.")
        self._say(f"They click {clicked!r}. The list and the click are stored {self._mode.stores}.")
        event = {"user_id": user_id, "impression_id": before.impression_id, "timestamp": clock.now()}
        shown = event | {"type": "impression", "items": items, "model_version": version}
        self._mode.store(_rows([shown, event | {"type": "click", "item_id": clicked}]))

        [row] = open_online(self._settings).read([user_id])
        [click] = [click for click in row.state.clicks if click.impression_id == before.impression_id]
        context = ", ".join(map("{!r} ({})".format, click.context, click.context_positions, strict=False))
        self._say(f"Feast now holds {click.item_id!r} at position {click.position}, among {context}.\n")
        after = self._mode.rank(RankRequest(user_id, [*items], explore=0), version)
        self._say(_side_by_side(before, after, clicked))
        return {
            "user_id": user_id,
            "before": before,
            "clicked": clicked,
            "context": click.context,
            "after": after,
        }


def _rows(messages: Iterable[dict[str, Any]]) -> Iterator[Row]:
    for message in map(msgspec.json.encode, messages):
        yield Row("demo", message, message)


def _side_by_side(before: RankResponse, after: RankResponse, clicked: str) -> str:
    lines = [f"      {'Before the click':32}After"]
    for place, pair in enumerate(zip(before.items, after.items, strict=False), 1):
        cells = [f"{item.score:.4f}  {item.item_id!r}{' *' * (item.item_id == clicked)}" for item in pair]
        lines.append(f"{place:4}  {cells[0]:32}{cells[1]}")
    return "\n".join(lines)
