"""Commands that rank, in process or over HTTP."""

import argparse
from pathlib import Path
from typing import Any

import msgspec

from infra.command import Commands, Result, objective
from slatewise.api import RankRequest, RankResponse, parse_request
from slatewise.errors import UsageError
from slatewise.objective import REVENUE
from slatewise.settings import Settings


def declare(commands: Commands) -> None:
    commands.add("serve", serve)
    parser = commands.add("rank", rank)
    parser.add_argument("user", metavar="USER", nargs="?", help="(default: a stranger)")
    parser.add_argument("items", metavar="ITEM", nargs="*", help="candidates (default: the catalogue)")
    parser.add_argument("-k", "--k", type=int, metavar="N", help="how many to return")
    parser.add_argument("--surface", metavar="NAME", help="where the list will be shown")
    parser.add_argument("--query", metavar="TEXT", help="without items, search the catalogue for it")
    repeated: dict[str, Any] = {"action": "append", "default": [], "type": _pair}
    parser.add_argument("--field", metavar="NAME=VALUE", help="a field of the request", **repeated)
    parser.add_argument(
        "--filter", metavar="NAME=VALUE", help="or !=, >=, <=; repeat for several", **repeated
    )
    parser.add_argument("--bid", metavar="ITEM=AMOUNT", help="rank by score × bid", **repeated)
    parser.add_argument("--exclude", metavar="ITEM", nargs="+", action="extend", help="leave these out")
    parser.add_argument("--similar-to", metavar="ITEM", nargs="+", action="extend", help="items like these")
    rule: dict[str, Any] = {"action": "extend", "type": _entries}
    parser.add_argument("--hide", metavar="ACTION=PERIOD", help="such as purchase=30d or shown=10m", **rule)
    parser.add_argument("--limit-per", metavar="FIELD=N", help="at most N for each value", **rule)
    parser.add_argument("--pin", metavar="ITEM=SLOT", help="slots count from 1", **rule)
    parser.add_argument("--boost", metavar="NAME=VALUE:BY", action="extend", type=_boost, help="or JSON")
    parser.add_argument("--objective", type=objective, metavar="X", help="a goal, revenue, or JSON weights")
    unordered: dict[str, Any] = {"dest": "ordered", "action": "store_false", "default": None}
    parser.add_argument("--unordered", help="the order of the items says nothing", **unordered)
    parser.add_argument("--explore", type=float, metavar="SHARE", help="slots for little-shown items")
    parser.add_argument("--explain", action="store_true", default=None, help="show what moved each item")
    parser = commands.add("recommend", recommend)
    parser.add_argument("out", metavar="OUT", type=Path, help="a .parquet or .csv file")
    parser.add_argument("-k", "--k", type=int, metavar="N", help="how many for each user")
    parser.add_argument("--surface", metavar="NAME", help="whose rules and other defaults apply")
    commands.add("export", export).add_argument("out", metavar="OUT.mar", type=Path)


def serve(settings: Settings, _: argparse.Namespace) -> None:
    """Run TorchServe in the foreground."""
    from serving import server

    server.serve(settings)


def rank(settings: Settings, arguments: argparse.Namespace) -> Result:
    """Rank items for a user, or recommend some, as the HTTP API would."""
    from serving.scorer import Scorer

    bids = {item: _value(amount) for item, amount in arguments.bid}
    body = {
        "user_id": arguments.user,
        "items": [{"item_id": item, "bid": bids.get(item)} for item in [*arguments.items, *bids]] or None,
        "fields": {name: _value(text) for name, text in arguments.field} or None,
        "filter": _filter(arguments.filter) or None,
    }
    for name in "hide", "limit_per", "pin":
        body[name] = None if (entries := getattr(arguments, name)) is None else dict(entries)
    for name in RankRequest.__struct_fields__:
        body.setdefault(name, getattr(arguments, name, None))
    request = parse_request(msgspec.json.encode(body))
    response = Scorer(settings).rank(request)
    return Result(response, _table(response))


def recommend(settings: Settings, arguments: argparse.Namespace) -> Result:
    """Write every active user's recommendations to a file."""
    from serving import bulk

    done = bulk.recommend(settings, arguments.out, arguments.k, arguments.surface)
    text = f"Wrote {done['rows']:,} recommendations for {done['users']:,} users to {arguments.out}"
    if done["users_left_out"]:
        text += (
            f"\n{done['users_left_out']:,} users were left out: `hide` reaches further back than their rows"
        )
    return Result({"file": str(arguments.out), **done}, text)


def export(settings: Settings, arguments: argparse.Namespace) -> Result:
    """Write a model archive for a TorchServe of your own."""
    from serving.archive import write_archive

    variables = write_archive(settings, arguments.out)
    needs = [
        "Slatewise installed in its Python environment",
        "the storage's keys, as SLATEWISE_STORAGE_* or AWS_* variables, or a role that may read it"
        if settings.storage_url
        else f"the home {settings.home}, or SLATEWISE_HOME naming where it is mounted",
        "--disable-token-auth, since the handler checks the API key",
        *(f"the variable {name}" for name in variables),
    ]
    text = "\n  ".join([f"Wrote {arguments.out}. The TorchServe that loads it needs:", *needs])
    return Result({"archive": str(arguments.out), "needs": needs}, text)


def _pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} has no =")
    return name, value


def _boost(text: str) -> list[Any]:
    if text.startswith(("{", "[")):
        return boosts if isinstance(boosts := _value(text), list) else [boosts]
    condition, colon, by = text.rpartition(":")
    if not colon:
        raise argparse.ArgumentTypeError(f"{text!r} does not look like campaign=spring:1.5")
    return [{"filter": _filter([_pair(condition)]), "by": _value(by)}]


def _entries(text: str) -> list[tuple[str, Any]]:
    """NAME=VALUE, or several as a JSON object."""
    if isinstance(entries := _value(text), dict):
        return list(entries.items())
    name, value = _pair(text)
    return [(name, _value(value))]


def _filter(pairs: list[tuple[str, str]]) -> dict[str, Any]:
    """The name of a pair may end with the first character of `!=`, `>=` or `<=`."""
    conditions: dict[str, Any] = {}
    for name, text in pairs:
        values = [text, _value(text) or text]  # 4.50 may be a label or a number
        operator = {"!": "not", ">": "min", "<": "max"}.get(name[-1:])
        name = name[:-1] if operator else name
        if not operator and text.startswith(("{", "[")):
            conditions[name] = _value(text)
            continue
        known = conditions.setdefault(name, {} if operator else [])
        if operator and isinstance(known, dict):
            known[operator] = known.get(operator, []) + values if operator == "not" else _value(text)
        elif not operator and isinstance(known, list):
            known += values
        else:
            raise UsageError(f"--filter: {name} has both values to keep and another condition")
    return conditions


def _value(text: str) -> Any:
    """A number, boolean, list or range where the text is JSON for one."""
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError:
        return text


def _table(response: RankResponse) -> str:
    untrained = "none yet: ranked by click rate, or left as given if the gate has refused a model"
    lines = [f"model {response.model_version or untrained}"]
    if not response.calibrated:
        lines[0] += ": it learned from actions, so its scores order items and are not click probabilities"
    if response.degraded:
        lines.append("degraded: the online store did not answer, or lacks some of the user's history")
    for place, item in enumerate(response.items, 1):
        expected = item.goals | ({} if item.revenue is None else {REVENUE: item.revenue})
        goals = "".join(f"  {goal} {value:.4f}" for goal, value in expected.items() if len(expected) > 1)
        lines.append(f"{place:4}  {item.score:.4f}  {item.item_id}{goals}{'  (explored)' * item.explored}")
        lines += (f"{'':14}{applied.rule}: {applied.reason}" for applied in item.rules or ())
        for factor in item.factors or ():
            named = factor.name if factor.kind == "context" else f"the {factor.kind} {factor.name}"
            lines.append(f"{'':14}{factor.effect:+.4f} from {named}")
        for reason in item.explanation or ():
            over = ", ".join(reason.chosen_over) or "nothing"
            lines.append(f"{'':14}{reason.weight:.0%} from the click on {reason.item_id}, over {over}")
    return "\n".join(lines)
