"""Starting, stopping and watching the services."""

from argparse import Namespace

from infra.command import Commands, Result
from slatewise.settings import Settings


def declare(commands: Commands) -> None:
    commands.add("up", up).add_argument("--detach", action="store_true", help="return once they are ready")
    commands.add("down", down)
    commands.add("status", status).add_argument(
        "--role", choices=["stream", "serve", "schedule", "web"], help="check only this role, on this host"
    )
    commands.add("schedule", schedule)
    commands.add("web", web)


def up(settings: Settings, arguments: Namespace) -> Result | None:
    """Start a local Kafka, the stream, the ranking server, the scheduler and `web`."""
    from infra import launcher
    from infra.status import status
    from infra.stopping import StopRequest

    if not arguments.detach:
        launcher.Launcher(settings, StopRequest().on_signals()).run()
        return None
    launcher.up_detached(settings)
    found = status(settings)
    return Result(found, found.text())


def down(settings: Settings, _: Namespace) -> Result:
    """Stop all that `up` started."""
    from infra import launcher

    stopped = launcher.down(settings.home)
    return Result({"stopped": stopped}, f"stopped {stopped} processes" if stopped else "nothing was running")


def status(settings: Settings, arguments: Namespace) -> Result:
    """Show the health of the services, and exit 1 if it is bad."""
    from infra.status import role_status, status

    found = role_status(settings, arguments.role) if arguments.role else status(settings)
    return Result(found, found.text(), exit_status=0 if found.healthy else 1)


def schedule(settings: Settings, _: Namespace) -> None:
    """Train, materialize and re-encode when each is due, in the foreground."""
    from infra import scheduler
    from infra.stopping import StopRequest

    scheduler.schedule(settings, StopRequest().on_signals())


def web(settings: Settings, _: Namespace) -> None:
    """Take events over HTTP, and serve the tracker and the console, in the foreground."""
    from infra.web.server import serve

    serve(settings)
