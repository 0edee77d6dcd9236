import pytest

from feature_repo.offline.log import Log
from infra.cli import main
from slatewise import clock
from slatewise.events import Action, Click, Impression
from slatewise.registry import Registry


@pytest.fixture
def registry(settings):
    registry = Registry(settings)
    for passed, auc in (True, 0.75), (False, None):
        facts = {"passed": passed, "learned_until": clock.DAY, "metrics": {"auc": auc, "log_loss": 0.25}}
        registry.register(lambda folder: (folder / "weights").touch(), facts)
    registry.promote("1")
    return registry


@pytest.fixture
def printed(settings, capsys):
    def run(*arguments):
        assert main([*arguments, "--home", str(settings.home)]) == 0
        return [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]

    return run


def test_an_empty_home_says_what_to_do(cli, printed):
    assert cli("models") == {"serving": None, "challenger": None, "models": []}
    assert "slatewise train" in printed("models")[0]
    assert "no model '1'" in cli("promote", 1, status=1)
    assert "no earlier model" in cli("rollback", status=1)
    assert "experiment start" in cli("experiment", "report", status=1)


def test_promote_overrides_the_gate_and_rollback_undoes_it(registry, cli, printed):
    assert cli("promote", 2) == {"model_version": "2", "previous": "1", "experiment_ended": False}
    first, second = cli("models")["models"]
    assert (first["role"], second["role"]) == ("rollback target", "serving")
    assert first["learned_until"] == "1970-01-02T00:00:00Z"
    assert printed("models")[2].endswith("refused - 0.2500 serving")
    assert cli("rollback")["model_version"] == registry.deployment().serving == "1"


def test_promote_says_that_it_ended_the_experiment(registry, cli, printed):
    assert "share" in cli("experiment", "start", 2, "--share", 10, status=2)
    assert cli("experiment", "start", 2)["share"] == 0.1
    assert printed("promote", "2") == ["Model 2 is serving. Experiment 1 ended."]


@pytest.mark.slow
def test_an_experiment_is_reported_from_the_log_with_what_came_after_its_end(
    registry, settings, cli, printed
):
    cli("experiment", "start", 2, "--share", 0.5)
    assert cli("experiment", "report")["click_rate"]["value"] is None
    assert "click rate - - - (too little data) cannot tell yet" in printed("experiment", "report")
    events, shown, deployment = [], clock.now(), registry.deployment()
    for number in range(400):
        user = f"u{number}"
        version = deployment.version_for(user)
        events.append(Impression(user, "r", shown, ["a", "b"], [1, 2], model_version=version))
        if number % (2 if version == "2" else 10) == 0:
            events.append(Click(user, "r", shown + clock.MINUTE, "a", revenue=2))
    purchase = Action("u0", "purchase", shown + 3 * clock.DAY, "a", revenue=100)
    Log(settings).append([*events, *events, purchase])
    assert cli("experiment", "stop")["stopped"]
    found = cli("experiment", "report")
    assert found["control"]["users"] + found["challenger"]["impressions"] == 400
    assert found["control"]["clicks"] + found["challenger"]["clicks"] == len(events) - 400
    assert found["click_rate"]["low"] < 0.2 < found["click_rate"]["high"]
    assert found["split"]["ok"]
    assert found["control"]["revenue"] + found["challenger"]["revenue"] == 2 * (len(events) - 400) + 100
    assert list(found["goals"]) == ["click", "purchase"]
    lines = printed("experiment", "report")
    assert "Verdict on model 2, by the objective (click): better." in lines
    assert f"may still come, until {found['final_at'][:10]}" in lines[-1]


def test_the_incoming_order_can_be_the_challenger(registry, cli, printed):
    assert "the incoming order for 10% of users" in printed("experiment", "start", "incoming")[0]
    assert (cli("models")["challenger"], registry.deployment().models) == ("incoming", ["1"])
    assert cli("experiment", "report")["challenger"]["model_version"] == "incoming"
    assert "no model 'incoming'" in cli("promote", "incoming", status=1)
