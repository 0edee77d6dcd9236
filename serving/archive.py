"""The model archive. It names the handler and the stores, where the handler finds and follows the models."""

import os
import zipfile
from importlib.metadata import version
from pathlib import Path

import msgspec
from msgspec.structs import replace

from slatewise import clock
from slatewise.api import MODEL_NAME
from slatewise.errors import UsageError
from slatewise.settings import PREFIX, Settings, load_settings
from slatewise.storage import Storage

CARRIED = {
    *("home", "attribution_seconds", "goal_days", "serving_precision", "store_deadline_ms"),
    *("explore_share", "objective", "surfaces", "ignore_fields"),
    *("kafka_bootstrap", "kafka_security_protocol", "kafka_sasl_mechanism", "kafka_sasl_username"),
    *("kafka_ca_file", "topic_prefix", "answers_topic"),
    *("storage_url", "storage_endpoint", "storage_region"),
}
# These are secrets, so the archive only says which were set.
NEEDED = "api_key", "database_url", "redis_url", "kafka_sasl_password"
FAILURE = "failure.txt"  # a handler that cannot start leaves the reason in its unpacked archive


class Origin(msgspec.Struct):
    """What an archive remembers of the settings that it was made under."""

    variables: dict[str, str]
    needs: list[str]


def write_archive(settings: Settings, path: Path) -> list[str]:
    """Write the archive, and return the variables that its TorchServe must be given."""
    carried = {PREFIX + name.upper() for name in CARRIED}
    if access := Storage(settings).options:
        carried.remove(PREFIX + "HOME")  # it holds only caches
        endpoint, region = access.get("aws_endpoint_url"), access["aws_region"]  # maybe from AWS_* variables
        settings = replace(settings, storage_endpoint=endpoint, storage_region=region)
    origin = Origin(
        {name: value for name, value in settings.environment().items() if name in carried},
        [name for name in NEEDED if getattr(settings, name)],
    )
    model = {"modelName": MODEL_NAME, "modelVersion": version("slatewise"), "handler": "serving.handler"}
    made = {"archiverVersion": version("torchserve"), "createdOn": clock.to_iso(clock.now())}
    manifest = made | {"runtime": "python", "model": model}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("MAR-INF/MANIFEST.json", msgspec.json.encode(manifest))
        archive.writestr("origin.json", msgspec.json.encode(origin))
    return [PREFIX + name.upper() for name in origin.needs]


def archived_settings(folder: Path) -> Settings:
    """The settings of an unpacked archive. TorchServe's own environment overrides them."""
    origin = msgspec.json.decode((folder / "origin.json").read_bytes(), type=Origin)
    os.environ.update(origin.variables | dict(os.environ))
    # Either mistake would otherwise serve quietly from empty stores.
    settings = load_settings()
    if missing := [PREFIX + name.upper() for name in origin.needs if not getattr(settings, name)]:
        raise UsageError(f"this archive holds no secrets: set {' and '.join(missing)} for TorchServe")
    if not (settings.storage_url or settings.home.is_dir()):
        raise UsageError(f"there is no home at {settings.home}: set {PREFIX}HOME for TorchServe")
    return settings
