"""Models: registering, promoting, rolling back, comparing in an experiment and pruning."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from msgspec import Struct, json
from sqlalchemy import Connection, Row, select

from slatewise import clock
from slatewise.errors import SlatewiseError, UsageError
from slatewise.locks import lock
from slatewise.moving import BEGUN, MOVING
from slatewise.registry.bundles import Bundles, Checksums
from slatewise.registry.deployment import INCOMING, Deployment, Experiment
from slatewise.registry.runs import Runs
from slatewise.registry.sql_schema import experiments, models, promotions
from slatewise.settings import Settings


class Model(Struct, frozen=True):
    version: str
    created: int
    facts: dict[str, Any]


class Registry(Runs):
    """What reads or writes bundles holds the lock `models`, so that no transaction waits for the storage."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._bundles = Bundles(settings)
        self._keep = settings.keep_models
        elsewhere = settings.storage_url and not (settings.home / BEGUN).exists()
        if elsewhere and (home := self._database.value(MOVING)):
            raise SlatewiseError(
                f"the home {home} is not yet wholly in the storage: run `slatewise materialize` on it"
            )

    def register(self, write: Callable[[Path], None], facts: dict[str, Any]) -> str:
        """Have `write` fill a folder, and publish it as the next version. A NaN in `facts` becomes None."""
        with lock(self._settings, "models") as held, self._bundles.scratch() as scratch:
            write(scratch)
            # Bundles count too: stored vectors name their version, so none may be used twice,
            # even after the database was replaced.
            used = [*(model.version for model in self.models()), *self._bundles.versions()]
            version = str(max(map(int, used), default=0) + 1)
            held.check()
            row = {
                "checksums": json.encode(self._bundles.publish(scratch, version)).decode(),
                "facts": json.encode(facts).decode(),
            }
            with self._database.write() as connection:
                connection.execute(models.insert().values(version=version, created=clock.now(), **row))
        return version

    def models(self) -> list[Model]:
        """Oldest first."""
        with self._database.read() as connection:
            rows = connection.execute(select(models)).all()
        found = [Model(row.version, row.created, json.decode(row.facts)) for row in rows]
        return sorted(found, key=lambda model: int(model.version))

    def facts(self, version: str) -> dict[str, Any]:
        with self._database.read() as connection:
            return json.decode(_model(connection, version).facts, type=dict[str, Any])

    def folder(self, version: str) -> Path:
        """The model's bundle, refused if any of its files has changed."""
        return self._bundles.folder(version, self._checksums(version))

    def deployment(self) -> Deployment:
        with self._database.read() as connection:
            return _deployment(connection)

    def promote(self, version: str, *, end_experiment: bool = False) -> bool:
        """Serve `version`. That would change a running experiment's control, so it is then not done,
        and False is returned, unless the experiment may be ended."""
        with lock(self._settings, "models"), self._deploying(version) as connection:
            before = _deployment(connection)
            if before.experiment and not end_experiment:
                return False
            _stop_experiment(connection)
            if version != before.serving:
                connection.execute(promotions.insert().values(version=version))
        return True

    def rollback(self) -> str:
        """Serve the model that was serving before this one, and end any experiment."""
        with lock(self._settings, "models"):
            with self._database.read() as connection:
                target = _rollback_target(connection)
            if not target:
                raise SlatewiseError("there is no earlier model to roll back to: see `slatewise models`")
            with self._deploying(target.version) as connection:
                _stop_experiment(connection)
                connection.execute(promotions.delete().where(promotions.c.id > target.id))
        return str(target.version)

    def rollback_target(self) -> str | None:
        with self._database.read() as connection:
            target = _rollback_target(connection)
        return target.version if target else None

    def roles(self) -> dict[str | None, str]:
        """What each version that is in use is for."""
        deployment = self.deployment()
        return {
            self.rollback_target(): "rollback target",
            deployment.challenger: "challenger",
            deployment.serving: "serving",
        }

    def prune(self) -> list[str]:
        """Delete all but the newest `keep_models`, the deployed ones and the rollback target."""
        with lock(self._settings, "models"):
            with self._database.write() as connection:
                deployment, target = _deployment(connection), _rollback_target(connection)
                needed = deployment.serving, deployment.challenger, target and target.version
                versions = sorted(connection.scalars(select(models.c.version)), key=int)
                old = [version for version in versions[: -self._keep] if version not in needed]
                for table in models, promotions:
                    connection.execute(table.delete().where(table.c.version.in_(old)))
            for version in old:
                self._bundles.delete(version)
        return old

    def start_experiment(self, version: str, share: float) -> Experiment:
        """Give `share` of the users to `version`, or to INCOMING; the rest stay with the serving model."""
        if not 0 < share < 1:
            raise UsageError(f"the share must be above 0 and below 1, such as 0.1, not {share}")
        with (
            lock(self._settings, "models"),
            self._database.write() if version == INCOMING else self._deploying(version) as connection,
        ):
            before = _deployment(connection)
            if before.serving is None:
                raise SlatewiseError("no model is serving to compare with: run `slatewise promote V` first")
            if before.serving == version:
                raise SlatewiseError(f"model {version} is serving: choose another from `slatewise models`")
            if before.experiment:
                raise SlatewiseError("an experiment is running: end it with `slatewise experiment stop`")
            row = {"control": before.serving, "challenger": version, "share": share, "started": clock.now()}
            started = connection.execute(experiments.insert().values(row).returning(experiments)).one()
        return Experiment(**started._asdict())

    def stop_experiment(self) -> Experiment:
        with self._database.write() as connection:
            if not (stopped := _stop_experiment(connection)):
                raise SlatewiseError("no experiment is running")
        return stopped

    def experiment(self) -> Experiment | None:
        """The newest experiment, running or stopped."""
        with self._database.read() as connection:
            row = connection.execute(select(experiments).order_by(experiments.c.id.desc())).first()
        return Experiment(**row._asdict()) if row else None

    def _deploying(self, version: str) -> AbstractContextManager[Connection]:
        """A transaction, once the version is known to be sound."""
        self._bundles.verify(version, self._checksums(version))
        return self._database.write()

    def _checksums(self, version: str) -> Checksums:
        with self._database.read() as connection:
            return json.decode(_model(connection, version).checksums, type=Checksums)


def _model(connection: Connection, version: str) -> Row[Any]:
    if row := connection.execute(select(models).filter_by(version=version)).first():
        return row
    raise SlatewiseError(f"there is no model {version!r}: `slatewise models` lists them")


def _deployment(connection: Connection) -> Deployment:
    # One statement, so that a promotion cannot come between reading the model and the experiment.
    both = promotions.outerjoin(experiments, experiments.c.stopped.is_(None))
    top = select(promotions.c.version, experiments).select_from(both).order_by(promotions.c.id.desc())
    if not (row := connection.execute(top.limit(1)).first()):
        facts = map(json.decode, connection.scalars(select(models.c.facts)).all())
        return Deployment(refused=any(one.get("passed") is False for one in facts))
    return Deployment(row.version, Experiment(*row[1:]) if row.id else None)


def _rollback_target(connection: Connection) -> Row[Any] | None:
    stack = connection.execute(select(promotions).order_by(promotions.c.id.desc())).all()
    return next((row for row in stack if row.version != stack[0].version), None)


def _stop_experiment(connection: Connection) -> Experiment | None:
    stop = experiments.update().filter_by(stopped=None).values(stopped=clock.now())
    row = connection.execute(stop.returning(experiments)).first()
    return Experiment(**row._asdict()) if row else None
