"""What the rows share: the two releases, their inputs and prepared homes, and the form of a row."""

import compileall
import gzip
import hashlib
import json
import shutil
import statistics
import subprocess
import tempfile
import zlib
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

from benchmarks.speed.home import Home
from benchmarks.stream_rig import write_lines
from slatewise.clock import DAY, parse_time
from streaming.simulator import Scenario, simulate

ROOT = Path(__file__).parents[2]
KEPT = ROOT / ".benchmarks" / "speed"
RELEASED = "bc4d3fb"  # 0.1.0
PACKAGES = "feature_repo", "infra", "serving", "slatewise", "streaming", "training"
ONE_EPOCH = {"epochs": 1, "denoise_strength": 0.02}

# Skewed users and items, and late, repeated and reordered events, as the simulator has them by default.
SHOP = Scenario(list_size=20, one_click=True, items=10_000, days=10, end=parse_time("2025-06-01"))
USERS, LISTS_A_USER = 3000, 50  # which fills the 30 lists and 50 clicks of a user's state


@dataclass(frozen=True)
class Row:
    title: str
    baseline: Sequence[float]
    today: Sequence[float]
    better: str | None = "less"

    def __str__(self) -> str:
        ratio = statistics.median(self.today) / statistics.median(self.baseline)
        gain = {"more": f"{ratio:.2f}×", "less": f"{1 / ratio:.2f}×", None: ""}[self.better]
        return f"| {self.title} | {_cell(self.baseline)} | {_cell(self.today)} | {gain} |"


def _cell(turns: Sequence[float]) -> str:
    median = statistics.median(turns)
    style = ",.0f" if median >= 100 else ".1f" if median >= 10 else ".2f"
    return f"{median:{style}}" + f" ({min(turns):{style}}–{max(turns):{style}})" * (len(turns) > 1)


def in_turns[One, Result](
    measure: Callable[[One], Result], pair: Sequence[One], turns: int = 3
) -> list[list[Result]]:
    """Each side's results. The sides alternate in going first, so that a drift weighs on both."""
    results: list[list[Result]] = [[], []]
    for turn in range(turns):
        for side in turn % 2, 1 - turn % 2:
            results[side].append(measure(pair[side]))
    return results


def at_once[One, Result](work: Callable[[One], Result], pair: Sequence[One]) -> list[Result]:
    """For what is not timed."""
    with ThreadPoolExecutor() as pool:
        return list(pool.map(work, pair))


class Bench:
    """Inputs and 0.1.0's homes are kept until the code that makes them changes. This tree's last one run."""

    def __init__(self, scratch: Path, scale: float, ranklens: Path) -> None:
        self.scratch, self.scale, self._ranklens = scratch, scale, ranklens
        makers = [Path(__file__), *sorted((ROOT / "streaming" / "simulator").glob("*.py"))]
        digest = hashlib.sha256(b"".join(file.read_bytes() for file in makers)).hexdigest()[:12]
        self._kept = KEPT / f"{digest}-{scale:g}"
        self.releases = [_once(KEPT / RELEASED, _check_out), ROOT]
        for release, package in product(self.releases, PACKAGES):  # as an installer does
            compileall.compile_dir(release / package, quiet=1)
        self.users = self.scaled(USERS)

    def scaled(self, size: int) -> int:
        return max(1, round(size * self.scale))

    def ranklens(self) -> Path:
        """The items, and the events of a share of the users."""

        def write(file: Path) -> None:
            with gzip.open(self._ranklens) as lines, gzip.open(file, "wb", 1) as kept:
                for line in lines:
                    if zlib.crc32(json.loads(line).get("user", "").encode()) < self.scale * 2**32:
                        kept.write(line)

        return _once(self._kept / "ranklens.jsonl.gz", write)

    def small_log(self) -> Path:
        return self._log("small", simulate(replace(SHOP, lists=3000, users=self.users, episode=1)))

    def large_log(self) -> Path:
        return self._log(
            "large", simulate(replace(SHOP, lists=self.scaled(500_000), users=self.scaled(100_000)))
        )

    def history(self) -> Path:
        """Its lists are dealt to the users in turn, so that every user's state ends up full."""
        world = replace(SHOP, lists=self.users * LISTS_A_USER, catalog=False, profiles=False)
        dealt = (
            event | {"user_id": f"u{int(event['impression_id'].rpartition('-')[2]) % self.users}"}
            for event in simulate(world)
        )
        return self._log("history", dealt)

    def live_events(self) -> Path:
        """What follows the history, with more events than any row takes."""
        lists = self.scaled(100_000) + 50_000
        world = replace(SHOP, lists=lists, users=self.users, episode=2, end=SHOP.end + 10 * DAY)
        return self._log("live", simulate(replace(world, catalog=False, profiles=False)))

    def new_homes(self) -> list[Home]:
        return [Home(release, Path(tempfile.mkdtemp(dir=self.scratch))) for release in self.releases]

    def homes(self, name: str, log: Path, models: int = 0, then: Path | None = None) -> list[Home]:
        """Each release's copy of a home that has imported `log`, serves model 1, and has imported `then`."""

        def prepare(home: Home) -> None:
            home.run("import", log)
            for seed in range(models):
                home.run("train", "--no-promote", "--seed", seed, **ONE_EPOCH)
            if models:
                home.run("promote", 1)
                home.run("rank", "u0")
            if then:
                home.run("import", then)

        def copy(home: Home) -> Home:
            folder = self.scratch if home.release == ROOT else self._kept
            prepared = _once(folder / f"{name}-home", lambda path: prepare(Home(home.release, path)))
            shutil.copytree(prepared, home.path, dirs_exist_ok=True)
            return home

        return at_once(copy, self.new_homes())

    def warm_up(self) -> None:
        """Have Numba compile, which it does once for an installation."""
        self.homes("small", self.small_log(), models=1)

    def _log(self, name: str, events: Iterable[dict[str, Any]]) -> Path:
        return _once(self._kept / f"{name}.jsonl", lambda file: write_lines(file, events))


def _once(path: Path, make: Callable[[Path], object]) -> Path:
    """Make a file or a folder unless it exists. What was interrupted is not taken for finished."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as drafts:
            make(Path(drafts) / path.name)
            (Path(drafts) / path.name).rename(path)
    return path


def _check_out(folder: Path) -> None:
    archive = folder.with_suffix(".tar")
    subprocess.run(["git", "archive", "--output", archive, RELEASED], cwd=ROOT, check=True)
    shutil.unpack_archive(archive, folder, filter="data")
