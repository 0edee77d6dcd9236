import pytest

from slatewise.errors import InvalidEvent
from slatewise.messages import parse
from streaming.files import FileOptions, read_rows

ARRIVAL = 1_790_000_000_000_000


def load(*paths, **options):
    """The events of the files, and for each rejected row its line and the reason."""
    found = []
    for row in read_rows(paths, FileOptions(**options)):
        try:
            if row.message is None:
                raise InvalidEvent(row.problem)
            found.append(parse(row.message, arrival=ARRIVAL, first_position=options.get("first_position", 1)))
        except InvalidEvent as reason:
            found.append(f"{row.origin.rpartition(':')[2]} {reason}")
    return found


@pytest.fixture
def read(tmp_path):
    def save_and_load(content, name="table.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return load(tmp_path / name, **options)

    return save_and_load
