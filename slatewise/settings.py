"""Settings: defaults, then `./slatewise.toml`, the home's `slatewise.toml`, `SLATEWISE_*` and arguments."""

import difflib
import logging
import os
import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from slatewise import clock
from slatewise.api import RankKeys, Share
from slatewise.errors import UsageError
from slatewise.mapping import Mapping
from slatewise.messages import name_field
from slatewise.names import normal_name
from slatewise.objective import Objective, weights

PREFIX = "SLATEWISE_"
# What Kubernetes sets in every pod, for a service whose name starts with `slatewise`.
_SERVICE_LINK = re.compile(
    r"\w*_(SERVICE_(HOST|PORT\w*)=|PORT_\d+_(TCP|UDP|SCTP)\w*=|PORT=(tcp|udp|sctp)://)"
)
# What `status` and `key` print. An application may keep these in variables, though they look like settings.
_PRINTED = ("events_url", "console_url", "publishable_key")

Count = Annotated[int, Meta(ge=1)]
Positive = Annotated[float, Meta(gt=0)]
Port = Annotated[int, Meta(ge=0, le=65535)]
Origin = Annotated[str, Meta(pattern=r"^(\*|[a-z-]+://[^/\s]+/?)$")]


class Settings(Struct, frozen=True, kw_only=True):
    """Every setting; `docs/settings.md` explains each."""

    home: Path

    kafka_bootstrap: str | None = None
    kafka_mirror: Annotated[str, Meta(pattern=r"^https?://[^/\s]\S*$")] | None = None
    kafka_security_protocol: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] = "PLAINTEXT"
    kafka_sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] = "PLAIN"
    kafka_sasl_username: str | None = None
    kafka_sasl_password: str | None = None
    kafka_ca_file: Path | None = None
    kafka_group: str = "slatewise"
    kafka_partitions: Count = 4
    kafka_session_seconds: Positive = 30
    topic_prefix: str = ""
    impressions_topic: str = "impressions"
    clicks_topic: str = "clicks"
    catalog_topic: str = "catalog"
    answers_topic: str = "answers"
    dead_letters_topic: str = "dead-letters"
    mappings: dict[str, Mapping] | None = None

    redis_url: str | None = None
    database_url: str | None = None
    storage_url: Annotated[str, Meta(pattern=r"^s3://[^/@:?#\s]+(/[^?#]*)?$")] | None = None
    storage_endpoint: Annotated[str, Meta(pattern=r"^https?://[^@\s]+$")] | None = None
    storage_region: str | None = None
    storage_access_key: str | None = None
    storage_secret_key: str | None = None
    first_position: Literal[0, 1] = 1
    attribution_seconds: Positive = 3600
    goal_days: Positive = 7
    retention_days: Count | None = None

    schedule: str = "0 3 * * *"
    time_zone: str = "UTC"
    materialize_seconds: Positive = 60
    processes: Count | None = None
    ray_address: Annotated[str, Meta(pattern=r"^(auto|[^/\s]+:\d{1,5})$")] | None = None

    preset: Literal["default", "paper"] = "default"
    ignore_fields: tuple[str, ...] = ()
    text_encoder: str | None = None
    training_days: Count = 30
    max_training_rows: Count = 20_000_000
    epochs: Count | None = None
    denoiser: Literal["dcf", "tce", "none"] = "dcf"
    denoise_strength: Annotated[float, Meta(ge=0, lt=0.5)] | None = None
    training_device: Literal["auto", "cpu"] = "auto"
    training_precision: Literal["auto", "fp32", "bf16"] = "auto"
    gate_margin: Share = 0.005
    keep_models: Count = 10

    host: str = "127.0.0.1"
    port: Port = 0
    metrics_port: Port = 0
    api_key: Annotated[str, Meta(min_length=16)] | None = None
    serving_workers: Count | None = None
    serving_precision: Literal["fp32", "bf16"] = "fp32"
    store_deadline_ms: Positive = 100
    explore_share: Share | None = None
    objective: Objective = "click"
    surfaces: dict[str, RankKeys] | None = None

    events_port: Port = 0
    console_port: Port = 0
    allowed_origins: tuple[Origin, ...] = ()
    trusted_proxies: tuple[str, ...] = ()
    publishable_rate: Positive = 100
    max_publishable_revenue: Annotated[float, Meta(ge=0)] = 1000
    require_tokens: bool = False

    def __post_init__(self) -> None:
        msgspec.structs.force_setattr(self, "ignore_fields", tuple(map(normal_name, self.ignore_fields)))
        surfaces = self.surfaces and {normal_name(name): one for name, one in self.surfaces.items()}
        if surfaces and len(surfaces) < len(self.surfaces or ()):
            raise UsageError(
                "setting surfaces: two names differ only in case or spaces, so they are one surface"
            )
        msgspec.structs.force_setattr(self, "surfaces", surfaces)

    @property
    def postgresql(self) -> bool:
        return (self.database_url or "").startswith("postgres")

    @property
    def window(self) -> int:
        """The attribution window in microseconds."""
        return round(self.attribution_seconds * clock.SECOND)

    @property
    def goal_window(self) -> int:
        """`goal_days` in microseconds."""
        return round(self.goal_days * clock.DAY)

    @property
    def goals(self) -> list[str]:
        """Those of the objective, and of each surface's."""
        objectives = [
            self.objective,
            *(one.objective for one in (self.surfaces or {}).values() if one.objective),
        ]
        return list(dict.fromkeys(goal for objective in objectives for goal in weights(objective)))

    def environment(self) -> dict[str, str]:
        """The environment in which a child process loads these same settings."""
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(PREFIX)}
        return inherited | {
            PREFIX + name.upper(): _as_variable(value)
            for name, value in msgspec.structs.asdict(self).items()
            if value is not None
        }

    def __repr__(self) -> str:
        return f"Settings(home={str(self.home)!r}, ...)"  # the rest may hold secrets


def load_settings(home: str | Path | None = None, **given: Any) -> Settings:
    folder = Path(home or os.environ.get(PREFIX + "HOME") or ".slatewise").expanduser().resolve()
    values: dict[str, Any] = {}
    for file in Path("slatewise.toml").resolve(), folder / "slatewise.toml":
        if file.is_file():
            values |= _known(read_file(file), str(file))
    values |= _known(_variables(), f"the {PREFIX}* variables") | _known(given, "the arguments")
    for name in "ignore_fields", "allowed_origins", "trusted_proxies":
        if isinstance(text := values.get(name), str):
            values[name] = [one.strip() for one in text.split(",")]
    for name in "objective", "surfaces", "mappings":
        if isinstance(text := values.get(name), str) and text.lstrip().startswith("{"):
            try:
                values[name] = msgspec.json.decode(text)
            except msgspec.DecodeError as error:
                raise UsageError(f"setting {name}: {error}") from None
    try:
        settings = msgspec.convert(values | {"home": folder}, Settings, strict=False, dec_hook=_path)
    except msgspec.ValidationError as error:
        raise UsageError(f"setting {name_field(error, 'settings')}") from None
    # Two homes with stores of their own would share no lock, and overwrite each other's work in the bucket.
    if settings.storage_url and not (settings.redis_url and settings.postgresql):
        raise UsageError("setting storage_url: it needs redis_url, and PostgreSQL as database_url")
    return settings


def _as_variable(value: object) -> str:
    if isinstance(value, dict):
        return msgspec.json.encode(value).decode()
    return ",".join(value) if isinstance(value, tuple) else str(value)


def read_file(file: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise UsageError(f"{file}: {error}") from None


def _variables() -> dict[str, str]:
    """Other programs set such variables too, so only a name that is close to a setting's is taken for one."""
    values = {}
    for variable, value in os.environ.items():
        if not (variable.startswith(PREFIX) and value) or _SERVICE_LINK.match(f"{variable}={value}"):
            continue
        name = variable.removeprefix(PREFIX).lower()
        if name in Settings.__struct_fields__ or (_nearest(name, cutoff=0.75) and name not in _PRINTED):
            values[name] = value
        else:
            logging.getLogger(__name__).warning(
                "%s is no setting, and is ignored%s", variable, _nearest(name)
            )
    values.pop("home", None)
    return values


def _nearest(name: str, cutoff: float = 0.6) -> str:
    close = difflib.get_close_matches(name, Settings.__struct_fields__, 1, cutoff)
    return f"; did you mean {close[0]!r}?" if close and close[0] != name else ""


def _known(values: dict[str, Any], origin: str) -> dict[str, Any]:
    names = [name for name in Settings.__struct_fields__ if name != "home"]
    for name in values.keys() - names:
        raise UsageError(f"unknown setting {name!r} in {origin}{_nearest(name)}")
    return values


def _path(_: type, value: Any) -> Path:
    return Path(value).expanduser().resolve()
