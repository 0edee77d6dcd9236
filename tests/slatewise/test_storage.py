import socket

import polars as pl
import pytest
from deltalake import DeltaTable, write_deltalake
from msgspec.structs import replace

from slatewise import clock
from slatewise.errors import UsageError
from slatewise.storage import Storage, StorageError


@pytest.fixture
def on_s3(settings, s3):
    return replace(settings, **s3.new_prefix())


@pytest.fixture(params=["settings", pytest.param("on_s3", marks=pytest.mark.slow)])
def storage(request):
    return Storage(request.getfixturevalue(request.param))


def test_files_are_put_listed_read_and_deleted(storage):
    assert storage.list("a") == [] and storage.get("a/x") is None
    for path in "a/x", "a/day=1/y", "ab/z", "a/.hidden":
        storage.put(path, b"old")
    storage.put("a/x", b"newer")
    assert storage.get("a/x") == b"newer"
    assert [entry[:2] for entry in storage.list("a")] == [("a/day=1/y", 3), ("a/x", 5)]
    assert abs(storage.list("ab")[0].modified - clock.now()) < clock.MINUTE
    assert [storage.create("ab/z", b"second"), storage.create("ab/new", b"first")] == [False, True]
    with storage.open("ab/z") as file, storage.open("ab/never") as missing:
        assert (file.read(), missing) == (b"old", None)
    storage.delete("ab/new", "a/x", "a/never")
    assert [entry.path for entry in storage.list("")] == ["a/day=1/y", "ab/z"]


def test_deltalake_and_polars_take_the_uri_and_options(storage):
    rows = pl.DataFrame({"n": [1, 2]})
    write_deltalake(storage.uri("t"), rows.to_arrow(), storage_options=storage.options)
    files = DeltaTable(storage.uri("t"), storage_options=storage.options).file_uris()
    found = pl.read_parquet(files, storage_options=storage.polars_options, credential_provider=None)
    assert found.equals(rows)


@pytest.mark.slow
def test_a_refusal_is_named_and_is_not_taken_for_a_missing_file(on_s3):
    storage = Storage(replace(on_s3, storage_secret_key="a-wrong-secret"))
    for call in lambda: storage.get("x"), lambda: storage.put("x", b""), lambda: storage.list("x"):
        with pytest.raises(StorageError, match="SignatureDoesNotMatch") as raised:
            call()
        assert "a-wrong-secret" not in str(raised.value)


@pytest.mark.slow
def test_a_store_that_never_answers_is_given_up(on_s3):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        away = replace(on_s3, storage_endpoint=f"http://127.0.0.1:{silent.getsockname()[1]}")
        with pytest.raises(StorageError, match="cannot use the storage at s3://"):
            Storage(away, seconds=1).get("x")


def test_an_endpoint_needs_keys_which_the_standard_variables_may_give(settings, monkeypatch):
    settings = replace(settings, storage_url="s3://b", storage_endpoint="http://127.0.0.1:1")
    for name in "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY":
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(UsageError, match="needs keys"):
        Storage(settings)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "k")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "s")
    assert Storage(settings).options["aws_secret_access_key"] == "s"
