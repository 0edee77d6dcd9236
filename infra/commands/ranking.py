"""Commands that rank, in process or over HTTP."""

import argparse
from pathlib import Path
from typing import Any

import msgspec

from infra.command import Commands, Result
from slatewise.api import DEFAULT_K, RankResponse, parse_request
from slatewise.key import api_key
from slatewise.objective import REVENUE
from slatewise.settings import Settings


def declare(commands: Commands) -> None:
    commands.add("serve", serve)
    parser = commands.add("rank", rank)
    parser.add_argument("user", metavar="USER")
    parser.add_argument("items", metavar="ITEM", nargs="*", help="candidates (default: the catalogue)")
    parser.add_argument("-k", "--k", type=int, metavar="N", help="how many to return")
    parser.add_argument("--surface", metavar="NAME", help="where the list will be shown")
    repeated: dict[str, Any] = {"action": "append", "default": [], "type": _pair}
    parser.add_argument("--field", metavar="NAME=VALUE", help="a field of the request", **repeated)
    parser.add_argument("--filter", metavar="NAME=VALUE", help="repeat a name to allow several", **repeated)
    parser.add_argument("--bid", metavar="ITEM=AMOUNT", help="rank by score × bid", **repeated)
    parser.add_argument("--exclude", metavar="ITEM", nargs="+", action="extend", help="leave these out")
    parser.add_argument("--objective", type=_objective, metavar="X", help="a goal, revenue, or JSON weights")
    unordered: dict[str, Any] = {"dest": "ordered", "action": "store_false", "default": None}
    parser.add_argument("--unordered", help="the order of the items says nothing", **unordered)
    parser.add_argument("--explore", type=float, metavar="SHARE", help="slots for little-shown items")
    parser.add_argument("--explain", action="store_true", help="show what moved each score")
    parser = commands.add("recommend", recommend)
    parser.add_argument("out", metavar="OUT", type=Path, help="a .parquet or .csv file")
    parser.add_argument("-k", "--k", type=int, default=DEFAULT_K, metavar="N", help="how many for each user")
    commands.add("key", key)
    commands.add("export", export).add_argument("out", metavar="OUT.mar", type=Path)


def serve(settings: Settings, _: argparse.Namespace) -> None:
    """Run TorchServe in the foreground."""
    from serving import server

    server.serve(settings)


def rank(settings: Settings, arguments: argparse.Namespace) -> Result:
    """Rank items for a user, or recommend some, as the HTTP API would."""
    from serving.scorer import Scorer

    bids = {item: _value(amount) for item, amount in arguments.bid}
    conditions: dict[str, Any] = {}
    for name, text in arguments.filter:
        if text.startswith(("{", "[")):
            conditions[name] = _value(text)
        elif isinstance(values := conditions.setdefault(name, []), list):
            values += text, _value(text) or text  # 4.50 may be a label or a number
    body = {
        "user_id": arguments.user,
        "items": [{"item_id": item, "bid": bids.get(item)} for item in [*arguments.items, *bids]] or None,
        "fields": {name: _value(text) for name, text in arguments.field},
        "filter": conditions,
    }
    for name in "surface", "k", "exclude", "objective", "ordered", "explore", "explain":
        body[name] = getattr(arguments, name)
    request = parse_request(msgspec.json.encode(body))
    response = Scorer(settings).rank(request)
    return Result(response, _table(response))


def recommend(settings: Settings, arguments: argparse.Namespace) -> Result:
    """Write every active user's recommendations to a file."""
    from serving import bulk

    done = bulk.recommend(settings, arguments.out, arguments.k)
    text = f"Wrote {done['rows']:,} recommendations for {done['users']:,} users to {arguments.out}"
    return Result({"file": str(arguments.out), **done}, text)


def key(settings: Settings, _: argparse.Namespace) -> Result:
    """Print the API key."""
    secret = api_key(settings)
    return Result({"key": secret}, secret)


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


def _objective(text: str) -> Any:
    try:
        return msgspec.json.decode(text) if text.lstrip().startswith("{") else text
    except msgspec.DecodeError as error:
        raise argparse.ArgumentTypeError(f'{error}; weights look like {{"click": 1, "like": 5}}') from None


def _value(text: str) -> Any:
    """A number, boolean, list or range where the text is JSON for one."""
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError:
        return text


def _table(response: RankResponse) -> str:
    untrained = "none yet: ranked by click rate, or left as given if the gate has refused a model"
    lines = [f"model {response.model_version or untrained}"]
    if response.degraded:
        lines.append("degraded: the online store did not answer")
    for place, item in enumerate(response.items, 1):
        expected = item.goals | ({} if item.revenue is None else {REVENUE: item.revenue})
        goals = "".join(f"  {goal} {value:.4f}" for goal, value in expected.items() if len(expected) > 1)
        lines.append(f"{place:4}  {item.score:.4f}  {item.item_id}{goals}{'  (explored)' * item.explored}")
        for factor in item.factors or ():
            named = factor.name if factor.kind == "context" else f"the {factor.kind} {factor.name}"
            lines.append(f"{'':14}{factor.effect:+.4f} from {named}")
        for reason in item.explanation or ():
            over = ", ".join(reason.chosen_over) or "nothing"
            lines.append(f"{'':14}{reason.weight:.0%} from the click on {reason.item_id}, over {over}")
    return "\n".join(lines)
