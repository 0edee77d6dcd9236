"""Commands on stored history: import, materialize, user and forget."""

from argparse import ArgumentTypeError, Namespace

from msgspec.structs import asdict

from infra.command import Commands, Result
from infra.commands.file_options import add_file_options, file_options
from infra.stopping import interruptible
from slatewise import clock, records
from slatewise.messages import to_id
from slatewise.settings import Settings


def declare(commands: Commands) -> None:
    parser = commands.add("import", _import)
    add_file_options(parser)
    parser.add_argument("--check", action="store_true", help="report what would be loaded, and write nothing")
    parser = commands.add("materialize", _materialize)
    parser.add_argument("--all", action="store_true", help="write every row again, as for a lost store")
    for name, run in ("user", _user), ("forget", _forget):
        commands.add(name, run).add_argument("user_id", metavar="USER", type=_user_id)


@interruptible()
def _import(settings: Settings, arguments: Namespace) -> Result:
    """Load a log straight into the stores, with no broker."""
    from streaming.files import read_rows
    from streaming.importer import COUNTS, import_rows

    report = import_rows(
        settings, read_rows(arguments.files, file_options(settings, arguments)), check=arguments.check
    )
    lines = [f"{name}: {report[name]:,}" for name in COUNTS]
    # As literals, since a reason may quote the file.
    lines += [f"  {repr(row['origin'] + ': ' + row['reason'])[1:-1]}" for row in report["first_rejected"]]
    if report["rejects_file"]:
        lines.append(f"The rejected rows are in {report['rejects_file']}")
    if arguments.check:
        lines.append("Nothing was written.")
    return Result(report, "\n".join(lines), exit_status=3 if report["rejected"] else 0)


def _materialize(settings: Settings, arguments: Namespace) -> Result:
    """Bring the online store up to date from the offline store."""
    from feature_repo.materialize import materialize

    return Result(materialize(settings, everything=arguments.all))


def _user(settings: Settings, arguments: Namespace) -> Result:
    """Show a user's online state. A device has that of the account which is logged in on it."""
    from feature_repo.online import LOST, StoreUnavailable, open_online

    online = open_online(settings)
    if online.lost():
        raise StoreUnavailable(f"the online store: {LOST}")
    [own], row = online.read([arguments.user_id]), online.read_owner(arguments.user_id)
    logins = [{"user_id": account or None, "timestamp": clock.to_iso(at)} for at, account in own.logins]
    past = sorted((action, name) for name, same in row.state.actions.items() for action in same)
    actions = [
        {"action": name, **asdict(one), "timestamp": clock.to_iso(one.timestamp)} for one, name in past
    ]
    clicks = [
        {
            "impression_id": click.impression_id,
            "item_id": click.item_id,
            "position": click.position,
            "timestamp": clock.to_iso(click.timestamp),
            "context": [
                {"item_id": item, "position": position}
                for item, position in zip(click.context, click.context_positions, strict=True)
            ],
        }
        for click in row.state.clicks
    ]
    summary = {
        "user_id": arguments.user_id,
        "account": own.account or None,
        "fields": records.attributes(row.state.stamps),
        "recent_lists": len(row.state.lists),
        "model_version": row.model_version,
    }
    lines = [f"{name}: {value!r}" for name, value in summary.items()] + [f"clicks: {len(clicks)}"]
    for click in row.state.clicks:
        around = ", ".join(map("{!r} ({})".format, click.context, click.context_positions))
        lines.append(
            f"  {clock.to_iso(click.timestamp)} {click.item_id!r} ({click.position}) among [{around}]"
        )
    lines.append(f"actions: {len(actions)}")
    for one, name in past:
        revenue = f" for {one.revenue}" if one.revenue else ""
        lines.append(f"  {clock.to_iso(one.timestamp)} {name!r} on {one.item_id!r}{revenue}")
    lines += [f"logins: {len(logins)}", *(f"  {login['timestamp']} {login['user_id']!r}" for login in logins)]
    return Result(summary | {"clicks": clicks, "actions": actions, "logins": logins}, "\n".join(lines))


def _forget(settings: Settings, arguments: Namespace) -> Result:
    """Erase a user. Their earlier events are dropped if they come again."""
    from feature_repo.forget import forget
    from streaming.rejects import erase_rejects

    rejected = erase_rejects(settings, arguments.user_id)
    return Result({"events_erased": forget(settings, arguments.user_id), "rejected_rows_erased": rejected})


def _user_id(text: str) -> str:
    try:
        return to_id(text, "user_id")
    except ValueError as error:
        raise ArgumentTypeError(str(error)) from None
