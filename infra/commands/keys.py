"""`key`, `key rotate` and `key revoke`."""

import time
from argparse import Namespace

from infra.command import Commands, Result
from slatewise.errors import UsageError
from slatewise.key import REFRESH_SECONDS, KeyStore
from slatewise.settings import Settings

FOLLOWED_SECONDS = 4 * REFRESH_SECONDS  # by then every server has read a change


def declare(commands: Commands) -> None:
    parser = commands.add("key", key)
    parser.add_argument(
        "verb", nargs="?", choices=["rotate", "revoke"], help="add a new key, or end all but the newest"
    )
    parser.add_argument("key", nargs="?", metavar="KEY", help="the only one to revoke")
    parser.add_argument("--publishable", action="store_true", help="the key for browsers")


def key(settings: Settings, arguments: Namespace) -> Result:
    """Print the secret key, or replace it with no restart."""
    if arguments.key is not None and not (arguments.key and arguments.verb == "revoke"):
        raise UsageError("only `key revoke` takes a key, and not an empty one")
    store = KeyStore(settings)
    if arguments.verb == "revoke":
        count = store.revoke(arguments.publishable, arguments.key)
        time.sleep(FOLLOWED_SECONDS)
        return Result({"revoked": count})
    if arguments.verb == "rotate":
        store.rotate(arguments.publishable)
        time.sleep(FOLLOWED_SECONDS)
    newest = store.newest(arguments.publishable)
    return Result({"key": newest}, newest)
