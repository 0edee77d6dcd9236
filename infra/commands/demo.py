"""The `demo` command."""

import os
import sys
from argparse import Namespace
from functools import partial
from pathlib import Path

from infra.command import Commands, Result
from infra.commands.file_options import add_file_options, file_options
from slatewise.settings import Settings


def declare(commands: Commands) -> None:
    parser = commands.add("demo", demo)
    add_file_options(parser, required=False)
    parser.add_argument("--embedded", action="store_true", help="in one process, with no Java and no HTTP")


def demo(settings: Settings, arguments: Namespace) -> Result:
    """Show the whole loop on simulated traffic, or on a log, in ./.slatewise-demo."""
    from infra.demo.home import DEFAULT_HOME, fresh_settings
    from infra.demo.modes import Embedded, Live
    from infra.demo.story import Story, history
    from infra.kafka_jars import BrokerUnavailable
    from slatewise.java import JavaMissing

    say = partial(print, file=sys.stderr if hasattr(arguments, "json") else sys.stdout, flush=True)
    rows = history(arguments.files, file_options(settings, arguments))
    home = settings.home if hasattr(arguments, "home") else Path(DEFAULT_HOME).resolve()
    settings = fresh_settings(settings, home, arguments.files)
    mode: Embedded | Live = Embedded(settings)
    if not arguments.embedded:
        say("Starting Kafka, the stream, the scheduler, TorchServe and the web role.")
        try:
            mode = Live(settings)
        except (BrokerUnavailable, JavaMissing) as error:
            if os.environ.get("CI") == "true":
                raise
            say(f"{error}\nSo the demo runs in one process instead.")
    try:
        return Story(settings, mode, say).tell(rows)
    except BaseException:
        mode.abandon()
        raise
