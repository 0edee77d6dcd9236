"""`backup` and `restore`."""

from argparse import Namespace
from pathlib import Path

from infra.command import Commands, Result
from infra.stopping import interruptible
from slatewise.settings import Settings


def declare(commands: Commands) -> None:
    commands.add("backup", backup).add_argument("out", type=Path, metavar="OUT", help="a new folder")
    parser = commands.add("restore", restore)
    parser.add_argument("folder", type=Path, metavar="BACKUP")
    parser.add_argument(
        "--forgotten",
        type=Path,
        metavar="FILE",
        help="a newer tables/_forgotten.json, to erase its users again",
    )


@interruptible()
def backup(settings: Settings, arguments: Namespace) -> Result:
    """Copy the tables, models, registry, settings and keys to a folder."""
    from infra.backup import backup

    return Result(backup(settings, arguments.out.resolve()))


@interruptible()
def restore(settings: Settings, arguments: Namespace) -> Result:
    """Fill empty stores from a backup, and rebuild the online store."""
    from infra.backup import restore

    return Result(restore(settings, arguments.folder.resolve(), arguments.forgotten))
