"""`stream`, `send` and `dead-letters`."""

from argparse import Namespace

from infra.command import Commands, Result
from infra.commands.file_options import add_file_options, file_options
from infra.stopping import interruptible
from slatewise.settings import Settings


def declare(commands: Commands) -> None:
    commands.add("stream", stream)
    add_file_options(commands.add("send", send))
    letters = commands.group("dead-letters", "List and replay the events that were refused.")
    listing = letters.add("list", list_letters)
    listing.add_argument("--reason", metavar="TEXT", default="", help="only those whose reason has this text")
    listing.add_argument("--limit", metavar="N", type=int, default=20, help="reasons and letters shown (20)")
    letters.add("replay", replay)


def stream(settings: Settings, arguments: Namespace) -> None:
    """Run a stream worker in the foreground."""
    from streaming.worker.agent import Worker

    Worker(settings).run()


@interruptible()
def send(settings: Settings, arguments: Namespace) -> Result:
    """Produce the events in files to Kafka."""
    from tqdm import tqdm

    from streaming.files import read_rows
    from streaming.send import send

    rows = read_rows(arguments.files, file_options(settings, arguments))
    return _counts(send(settings, tqdm(rows, "sending", unit=" events", disable=None)))


def list_letters(settings: Settings, arguments: Namespace) -> Result:
    """Count the dead letters by reason, and show the oldest."""
    from streaming.dead_letters import list_letters

    found = list_letters(settings, arguments.reason, arguments.limit)
    # Reasons and events are other people's text, and repr() keeps control characters from the terminal.
    lines = [f"{found['total']:,} dead letters"]
    lines += [f"{count:>9,}  {reason!r}" for reason, count in found["reasons"].items()]
    for one in found["letters"]:
        event = one.event or one.event_base64 or one.event_file or ""
        lines += ["", f"{one.origin!r}: {one.reason!r}", f"  {event[:200]!r}"]
    return Result(found, "\n".join(lines))


def replay(settings: Settings, arguments: Namespace) -> Result:
    """Send again the dead letters that are now valid."""
    from streaming.send import replay

    return _counts(replay(settings))


def _counts(counts: dict[str, int]) -> Result:
    return Result(counts, exit_status=3 if counts["rejected"] else 0)
