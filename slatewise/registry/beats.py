"""The heartbeats of replicas that share no home."""

from sqlalchemy import select

from slatewise.registry.database import Database
from slatewise.registry.sql_schema import heartbeats
from slatewise.settings import Settings


class Beats:
    """Each process writes only its own row, so no write waits for the registry's lock."""

    def __init__(self, settings: Settings) -> None:
        self._database = Database(settings)

    def put(self, process: str, time: int, beat: bytes | None) -> None:
        """None removes the row."""
        with self._database.read() as connection:
            connection.execute(heartbeats.delete().filter_by(process=process))
            if beat:
                connection.execute(heartbeats.insert().values(process=process, time=time, beat=beat.decode()))

    def all(self) -> dict[str, bytes]:
        with self._database.read() as connection:
            return {row.process: row.beat.encode() for row in connection.execute(select(heartbeats))}

    def delete_before(self, time: int) -> None:
        with self._database.read() as connection:
            connection.execute(heartbeats.delete().where(heartbeats.c.time < time))
