"""Runs of scheduled jobs: who may start one, and how each ended."""

from contextlib import ExitStack

from msgspec import Struct
from sqlalchemy import Connection, select

from slatewise import clock
from slatewise.locks import Lock, try_lock
from slatewise.registry.database import Database
from slatewise.registry.sql_schema import runs
from slatewise.settings import Settings

RUNS_KEPT = 200


class Run(Struct, frozen=True):
    """`outcome` is "running", "abandoned" if its process died, or else what `finish_run` was given."""

    id: int
    job: str
    due: int
    started: int
    finished: int | None
    outcome: str
    detail: str


class Runs:
    """A run holds its job's lock, so a run that is open while the lock is free has lost its process."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._database = settings, Database(settings)
        self._held: dict[int, tuple[Lock, ExitStack]] = {}

    def start_run(self, job: str, due: int) -> int | None:
        """Claim the run due at `due`. None if it was claimed before, or while the job is running."""
        with ExitStack() as held:
            with self._database.write() as connection:
                if connection.scalar(select(runs.c.id).filter_by(job=job, due=due)):
                    return None
                if not (lock := self._lock(connection, job, held)):
                    return None
                claim = runs.insert().values(
                    job=job, due=due, started=clock.now(), outcome="running", detail=""
                )
                run: int = connection.execute(claim.returning(runs.c.id)).scalar_one()
                old = select(runs.c.id).filter_by(job=job).order_by(runs.c.id.desc()).offset(RUNS_KEPT)
                connection.execute(runs.delete().where(runs.c.id.in_(old)))
            self._held[run] = lock, held.pop_all()
        return run

    def lock_of(self, run: int) -> int:
        """The lock's file descriptor. A child that inherits it keeps the job claimed while it lives."""
        return self._held[run][0].descriptor

    def finish_run(self, run: int, outcome: str, detail: str = "") -> None:
        """Call it on the object that started the run."""
        with self._held.pop(run)[1], self._database.write() as connection:
            ending = runs.update().values(finished=clock.now(), outcome=outcome, detail=detail)
            connection.execute(ending.filter_by(id=run))

    def runs(self, job: str, limit: int = 10) -> list[Run]:
        """The job's newest runs, newest first."""
        newest = select(runs).filter_by(job=job).order_by(runs.c.id.desc()).limit(limit)
        with self._database.read() as connection:
            rows = connection.execute(newest).all()
        if rows and rows[0].finished is None:
            with self._database.write() as connection, ExitStack() as held:
                self._lock(connection, job, held)
                rows = connection.execute(newest).all()
        return [Run(*row) for row in rows]

    def _lock(self, connection: Connection, job: str, held: ExitStack) -> Lock | None:
        """Take the job's lock if it is free, and then close any run that is open."""
        if lock := held.enter_context(try_lock(self._settings, f"job-{job}")):
            ending = runs.update().values(
                finished=clock.now(), outcome="abandoned", detail="its process died"
            )
            connection.execute(ending.filter_by(job=job, finished=None))
        return lock
