import os

import pytest

from slatewise.errors import UsageError
from slatewise.settings import load_settings


def test_variables_override_the_homes_file_which_overrides_the_working_folders(tmp_path, monkeypatch):
    (tmp_path / "home").mkdir()
    (tmp_path / "slatewise.toml").write_text("port = 1\nepochs = 1\nkeep_models = 1")
    (tmp_path / "home" / "slatewise.toml").write_text("\ufeffport = 2\r\nepochs = 2")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SLATEWISE_PORT", "3")
    monkeypatch.setenv("SLATEWISE_IGNORE_FIELDS", "age, city")
    found = load_settings("home")
    assert (found.keep_models, found.epochs, found.port, found.ignore_fields) == (1, 2, 3, ("age", "city"))


def test_a_child_loads_the_same_settings(tmp_path, monkeypatch):
    (tmp_path / "slatewise.toml").write_text('ignore_fields = ["a", "b"]\nfirst_position = 0\nepochs = 2')
    parent = load_settings(tmp_path)
    (tmp_path / "slatewise.toml").unlink()
    monkeypatch.setattr(os, "environ", parent.environment())
    assert load_settings() == parent


@pytest.mark.parametrize(
    ("text", "message"),
    [("prot = 1", "'prot'.*did you mean 'port'"), ("port = -1", "port"), ("port =", "slatewise.toml")],
)
def test_a_wrong_setting_is_named(tmp_path, text, message):
    (tmp_path / "slatewise.toml").write_text(text)
    with pytest.raises(UsageError, match=message):
        load_settings(tmp_path)


def test_secrets_stay_out_of_the_repr(tmp_path, monkeypatch):
    monkeypatch.setenv("SLATEWISE_REDIS_URL", "redis://:hunter2@localhost")
    assert "hunter2" not in repr(load_settings(tmp_path))


@pytest.mark.parametrize("service", ["SLATEWISE", "SLATEWISE_METRICS", "SLATEWISE_WEB", "SLATEWISE_REDIS"])
def test_the_variables_of_a_kubernetes_service_are_passed_over(tmp_path, monkeypatch, caplog, service):
    expected, address = load_settings(tmp_path), "tcp://10.0.0.7:8080"
    links = {"SERVICE_HOST": "10.0.0.7", "SERVICE_PORT": "8080", "SERVICE_PORT_HTTP": "8080", "PORT": address}
    links |= {"PORT_8080_TCP": address, "PORT_8080_TCP_PROTO": "tcp", "PORT_8080_TCP_PORT": "8080"}
    for name, value in links.items():
        monkeypatch.setenv(f"{service}_{name}", value)
    assert load_settings(tmp_path) == expected and not caplog.text


@pytest.mark.parametrize(
    "name",
    ["URL", "KEY", "RANK_URL", "EVENTS_URL", "CONSOLE_URL", "SECRET_KEY", "PUBLISHABLE_KEY", "VERSION"],
)
def test_an_applications_own_variable_gets_a_warning(tmp_path, monkeypatch, caplog, name):
    expected = load_settings(tmp_path)
    monkeypatch.setenv(f"SLATEWISE_{name}", "hunter2")
    assert load_settings(tmp_path) == expected
    assert f"SLATEWISE_{name} is no setting" in caplog.text and "hunter2" not in caplog.text


@pytest.mark.parametrize(
    ("name", "meant"),
    [
        ("PROT", "port"),
        ("HOEM", "home"),
        ("REDIS_URI", "redis_url"),
        ("KAFKA_BOOTSTRAP_SERVERS", "kafka_bootstrap"),
    ],
)
def test_a_misspelt_variable_is_refused(tmp_path, monkeypatch, name, meant):
    monkeypatch.setenv(f"SLATEWISE_{name}", "1")
    with pytest.raises(UsageError, match=f"did you mean '{meant}'"):
        load_settings(tmp_path)
