"""The command in awkward surroundings."""

import os
import subprocess
import sys
import tempfile
import time

import polars as pl
import pytest
from msgspec.structs import replace
from safetensors import SafetensorError

from infra.child import SLATEWISE
from infra.commands import services
from infra.ports import free_ports
from slatewise import progress
from slatewise.kernel_cache import choose_kernel_cache
from slatewise.registry import Registry

IMPORTS_UNDER_THE_DEADLINE = """
import sys
from infra import status
from slatewise.settings import load_settings

def ask_all(*arguments, ask=status._ask_all):
    before = set(sys.modules)
    ask(*arguments)
    print(*set(sys.modules) - before)

status._ask_all = ask_all
status.status(load_settings())
"""


@pytest.mark.slow
@pytest.mark.parametrize("words", [["--help"], ["down"]])
def test_a_reader_that_has_left_gets_no_complaint(settings, words):
    reading, writing = os.pipe()
    os.close(reading)
    environment = settings.environment() | {"PYTHONUNBUFFERED": ""}
    done = subprocess.run([*SLATEWISE, *words], stdout=writing, stderr=subprocess.PIPE, env=environment)
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, b"")


def test_a_command_ends_with_its_status_once_the_libraries_have_cleaned_up():
    script = """if True:
        import atexit, infra.cli
        infra.cli._run = lambda _: atexit.register(print, "cleaned", flush=True) and 3
        raise SystemExit(infra.cli.main())"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (3, "cleaned\n")


def test_a_full_disk_is_one_line_whichever_library_meets_it(cli, monkeypatch):
    def fill(settings, arguments):
        pl.DataFrame({"a": range(100_000)}).write_parquet("/dev/full")

    def fail(settings, arguments):
        raise SafetensorError("Error while serializing: I/O error: No space left on device (os error 28)")

    for command in fill, fail:
        monkeypatch.setattr(services, "down", command)
        [line] = cli("down", status=1).splitlines()
        assert "No space left on device" in line


@pytest.mark.parametrize("option", ["ssl=true", "protocol=9", "socket_timeout=soon"])
def test_a_wrong_option_in_the_redis_url_is_named_without_the_password(cli, monkeypatch, option):
    monkeypatch.setenv("SLATEWISE_REDIS_URL", f"redis://:hunter2@127.0.0.1:{free_ports(0)[0]}/0?{option}")
    said = cli("user", "ann", status=2)
    assert "rediss://" in said and "hunter2" not in said


@pytest.mark.slow
@pytest.mark.parametrize("place", ["settings", "s3_settings"])
def test_status_imports_its_libraries_before_its_deadline_starts(place, request, kafka):
    settings = replace(request.getfixturevalue(place), kafka_bootstrap=kafka)
    Registry(settings)
    command = [sys.executable, "-c", IMPORTS_UNDER_THE_DEADLINE]
    late = subprocess.check_output(command, env=settings.environment(), text=True).split()
    assert len(late) < 20, late


def test_compiled_code_gets_a_private_folder_where_the_package_is_read_only(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(os, "access", lambda *_: False)
    choose_kernel_cache()
    [folder] = tmp_path.iterdir()
    assert (os.environ.pop("NUMBA_CACHE_DIR"), folder.stat().st_mode & 0o777) == (str(folder), 0o700)

    monkeypatch.setattr(os, "geteuid", lambda: folder.stat().st_uid + 1)
    choose_kernel_cache()  # the folder of that name now belongs to another user
    assert os.environ == {}


@pytest.mark.slow
def test_that_folder_is_chosen_before_numba_is_imported(tmp_path):
    code = "import os; os.access = lambda *_: False; import serving.handler, numba"
    code += "; print(numba.config.CACHE_DIR)"
    environment = os.environ | {
        "TMPDIR": str(tmp_path),
        "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator",
    }
    environment.pop("NUMBA_CACHE_DIR", None)
    assert subprocess.check_output([sys.executable, "-c", code], env=environment, text=True).startswith(
        str(tmp_path)
    )


def test_off_a_terminal_a_long_step_logs_plain_lines_and_a_short_one_nothing(monkeypatch, caplog):
    caplog.set_level("INFO")
    assert list(progress.bar(range(3), "Fitting", 3, " rows", hidden=False)) == [0, 1, 2] and not caplog.text
    monkeypatch.setattr(progress, "LINE_SECONDS", 0.01)
    for _ in progress.bar(range(3), "Fitting", 3, " rows", hidden=False):
        time.sleep(0.02)
    assert caplog.messages[0].startswith("Fitting:  33% 1/3") and all(map(str.isprintable, caplog.messages))
