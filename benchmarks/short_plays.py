"""DCF on KuaiRand's real noisy clicks: plays that no long view followed. Training sees no actions.

python -m benchmarks.short_plays [FOLDER]
"""

import argparse
import json
from functools import cached_property, partial
from pathlib import Path

import polars as pl
import torch

from benchmarks import kuairand
from benchmarks.false_clicks import fixed, in_denoisers_order
from benchmarks.holdout import Holdout, figures_of
from benchmarks.runs import CACHE, Figures, Runs, table
from slatewise.model.network import Network
from streaming.files import FileOptions, read_rows

KINDS = {"plain": "none", "T-CE": "tce", "DCF": "dcf"}


class ShortPlays(Holdout):
    def __init__(self, folder: Path) -> None:
        files = [folder / f"{name}.parquet" for name in kuairand.TABLES if name != "actions"]
        super().__init__(
            lambda: (json.loads(row.message) for row in read_rows(files, FileOptions())), kuairand.CUT
        )
        self._long = set(kuairand.outcomes(folder).drop_nulls("long_view")["impression_id"])

    @cached_property
    def is_false(self) -> torch.Tensor:
        return torch.tensor([key not in self._long for _, key, _ in in_denoisers_order(self)])

    def test(self, network: Network) -> Figures:
        """How well the click score foretells clicks, and long views."""
        rows = self.predictions(network)
        long = pl.Series([slate.impression_id in self._long for _, slate in self.later.lists])
        return {
            "Click AUC": figures_of(rows)["AUC"],
            "Long view AUC": figures_of(rows.with_columns(clicked=long))["AUC"],
            "False among all": float(self.is_false.float().mean()),
        }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", nargs="?", type=Path, default=kuairand.FOLDER)
    log, runs = ShortPlays(parser.parse_args().folder), Runs(CACHE / "short_plays")
    rows = {name: [runs.get(name, partial(fixed, log, kind, 0))] for name, kind in KINDS.items()}
    columns = ["Click AUC", "Long view AUC", "False among all", "False among dropped", "False among flipped"]
    print(table("Denoiser", rows, columns))
