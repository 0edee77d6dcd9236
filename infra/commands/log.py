"""Commands on stored history: import, imports, discard, materialize, user and forget."""

from argparse import ArgumentTypeError, Namespace

from msgspec.structs import asdict

from infra.command import Commands, Result
from infra.commands.file_options import add_file_options, file_options
from infra.stopping import interruptible
from slatewise import clock, records
from slatewise.errors import UsageError
from slatewise.messages import to_id
from slatewise.settings import Settings


def declare(commands: Commands) -> None:
    parser = commands.add("import", _import)
    add_file_options(parser)
    parser.add_argument("--check", action="store_true", help="report what would be loaded, and write nothing")
    parser = commands.add("imports", _imports)
    parser.add_argument("verb", nargs="?", choices=["undo"], help="take an import back")
    parser.add_argument("import_id", nargs="?", metavar="ID")
    parser = commands.add("discard", _discard)
    parser.add_argument("--since", type=clock.parse_time, metavar="TIME", help="the period's start")
    parser.add_argument("--until", type=clock.parse_time, metavar="TIME", help="the first time after it")
    parser.add_argument("--restore", action="store_true", help="have the period count again")
    parser = commands.add("materialize", _materialize)
    parser.add_argument("--all", action="store_true", help="write every row again, as for a lost store")
    for name, run in ("user", _user), ("forget", _forget):
        commands.add(name, run).add_argument("user_id", metavar="USER", type=_user_id)


@interruptible()
def _import(settings: Settings, arguments: Namespace) -> Result:
    """Load a log straight into the stores, with no broker."""
    from streaming.files import read_rows
    from streaming.importing.importer import COUNTS, import_rows
    from streaming.importing.joins import describe_joins

    report = import_rows(
        settings,
        read_rows(arguments.files, file_options(settings, arguments)),
        check=arguments.check,
        files=list(map(str, arguments.files)),
    )
    lines = [f"{name}: {report[name]:,}" for name in COUNTS]
    # As literals, since a reason may quote the file.
    lines += [f"  {repr(row['origin'] + ': ' + row['reason'])[1:-1]}" for row in report["first_rejected"]]
    if report["rejects_file"]:
        lines.append(f"The rejected rows are in {report['rejects_file']}")
    if report["expired"]:
        days = f"retention_days = {settings.retention_days}"
        lines.append(f"Retention drops {report['expired']:,} events, which are older than {days} allows")
    lines += describe_joins(report["joins"])
    if arguments.check:
        lines.append("Nothing was written.")
    return Result(report, "\n".join(lines), exit_status=3 if report["rejected"] else 0)


def _imports(settings: Settings, arguments: Namespace) -> Result:
    """List the imports, or take one back. Events that another import or the stream also brought stay."""
    from feature_repo.offline.folders import open_offline
    from feature_repo.offline.imports import imports

    if arguments.verb:
        from streaming.importing.importer import undo_import

        if arguments.import_id is None:
            raise UsageError("name the import to undo: `slatewise imports` lists them")
        removed = undo_import(settings, arguments.import_id)
        return Result({"import_id": arguments.import_id, "events_removed": removed})
    found, lines = [], []
    for one in imports(open_offline(settings)):
        state = "undone" if one.undone else "unfinished" if one.counts is None else "done"
        found.append(asdict(one) | {"started": clock.to_iso(one.started), "state": state})
        counts = ", ".join(f"{count:,} {name}" for name, count in (one.counts or {}).items() if count)
        lines.append(f"{one.id}  {found[-1]['started'][:19]}Z  {state}  {one.files!r}  {counts}")
    return Result({"imports": found}, "\n".join(lines) or "Nothing has been imported.")


def _discard(settings: Settings, arguments: Namespace) -> Result:
    """Stop a period from counting, in the counts and in training. With no period, list those discarded."""
    from feature_repo.offline.sources import Sources

    since, until = arguments.since, arguments.until
    if since is not None or until is not None or arguments.restore:
        from feature_repo.materialize import discard

        if since is None or until is None or since >= until:
            raise UsageError("give a period: --since TIME, and a later --until TIME")
        discard(settings, since, until, restore=arguments.restore)
    periods = [{"since": clock.to_iso(a), "until": clock.to_iso(b)} for a, b in Sources(settings).discarded()]
    lines = [f"discarded: {period['since']} until {period['until']}" for period in periods]
    return Result({"discarded": periods}, "\n".join(lines) or "No period is discarded.")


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
        around = ", ".join(map("{!r} ({})".format, click.context, click.context_positions, strict=False))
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
    from streaming.importing.rejects import erase_rejects

    rejected = erase_rejects(settings, arguments.user_id)
    return Result({"events_erased": forget(settings, arguments.user_id), "rejected_rows_erased": rejected})


def _user_id(text: str) -> str:
    try:
        return to_id(text, "user_id")
    except ValueError as error:
        raise ArgumentTypeError(str(error)) from None
