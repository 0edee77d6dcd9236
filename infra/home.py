"""What comes before any work on a home."""

from feature_repo.offline.migration import migrate
from slatewise.disk import close_home
from slatewise.moving import move_home
from slatewise.settings import Settings


def prepare_home(settings: Settings) -> None:
    """Close it to other users, bring it to today's format, and move it to `storage_url` if that is new."""
    close_home(settings.home)
    migrate(settings)
    move_home(settings)
