"""The guides' examples as they are printed, in one running shop."""

import json
import os
import re
import subprocess
import sys
from contextlib import chdir
from pathlib import Path
from statistics import mean

import pytest

from feature_repo.offline.log import Log
from infra.cron import daily_from_tomorrow
from infra.launcher import down
from infra.ports import free_ports
from infra.status import status
from slatewise import clock
from slatewise.client import Client
from slatewise.registry import INCOMING
from slatewise.settings import load_settings
from tests.servers import need_kafka, wait_for
from tests.test_docs import blocks, read


class Shop:
    """The reader's folder and shell. It is started with the settings of deploy.md, on free ports."""

    def __init__(self, folder):
        self.folder, self.ports = folder, free_ports(0, 0, 0)
        ports = iter(self.ports)
        text = re.sub(r"(?<=port = )\d+", lambda _: str(next(ports)), blocks("deploy", "toml")[0])
        (folder / "slatewise.toml").write_text(f'{text}schedule = "{daily_from_tomorrow()}"\n')
        self.variables = {name: one for name, one in os.environ.items() if not name.startswith("SLATEWISE_")}
        self.variables["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self.variables["SLATEWISE_TIME_ZONE"] = "UTC"  # of that schedule
        with chdir(folder):
            self.settings = load_settings(".slatewise")

    def run(self, script):
        options = {"cwd": self.folder, "env": self.variables, "capture_output": True, "text": True}
        done = subprocess.run(["bash", "-eu", "-c", script], timeout=600, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def save(self, name, page, language):
        assert f"`{name}`" in read(f"{page}.md")
        (self.folder / name).write_text(blocks(page, language)[0])

    def lists(self, *user_ids):
        """Those logged just now, once they are stored with the server's records, which come a bit later."""

        def complete():
            wait_for(lambda: status(self.settings).lag == 0)
            recent = Log(self.settings).slates(since=clock.now() - clock.DAY)
            found = [slate for owner, slate in recent if owner in user_ids and slate.items]
            return all(slate.answer for slate in found) and found

        return wait_for(complete)


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    need_kafka()
    shop, names = Shop(tmp_path_factory.mktemp("shop")), ["RANK_URL", "EVENTS_URL", "SECRET_KEY"]
    try:
        printed = shop.run(blocks("rerank", "sh")[0] + f"printenv {' '.join(names)}")
        assert "Model 1 was promoted" in printed
        shop.variables.update(zip(names, printed.splitlines()[-3:], strict=True))
        yield shop
    finally:
        down(shop.settings.home)


@pytest.mark.parametrize("page", ["tutorial", "revenue", "deploy", "metarank"])
def test_the_settings_are_valid(page, tmp_path):
    [text] = blocks(page, "toml")
    defaults = load_settings(tmp_path)
    (tmp_path / "slatewise.toml").write_text(text)
    assert load_settings(tmp_path) != defaults


@pytest.mark.slow
def test_a_search_is_reranked_and_logged_with_the_engines_order_and_scores(shop):
    shop.save("rerank.py", "rerank", "python")
    printed = shop.run(blocks("rerank", "sh")[1])
    shown, [slate] = printed.splitlines()[0].split(), shop.lists("ana")
    assert f"'{shown[2]}' (3) among [" in printed
    assert (slate.items, slate.model_version, slate.surface) == (shown, "1", "search")
    assert (len(shown), len(slate.answer.candidates), slate.fields) == (5, 7, {"query": "category-3"})
    assert all("engine_score" in fields for fields in slate.item_fields)


@pytest.mark.slow
def test_a_log_is_checked_and_a_ranking_explained(shop):
    shop.save("displays.csv", "rerank", "csv")
    printed = shop.run(blocks("rerank", "sh")[2])
    assert "impressions: 1\nclicks: 1\n" in printed
    assert "from the click on" in printed


@pytest.mark.slow
def test_a_home_page_is_filled_from_the_catalogue(shop):
    with Client(shop.variables["RANK_URL"], shop.variables["SECRET_KEY"]) as client:
        response = client.rank(**json.loads(*blocks("tutorial", "json")))
    assert (response.model_version, len(response.items)) == ("1", 6)


@pytest.mark.slow
def test_a_product_page_gets_other_items_and_its_shelf_is_logged(shop):
    shop.save("product.py", "similar", "python")
    shown, [slate] = shop.run("python product.py").split(), shop.lists("ben")
    assert (slate.items, slate.surface, len(set(shown) - {"i3"})) == (shown, "product", 5)


@pytest.mark.slow
def test_ranking_for_revenue_gives_up_clicks_and_a_sale_is_credited_to_its_list(shop):
    shop.save("revenue.py", "revenue", "python")
    printed = shop.run(*blocks("revenue", "sh"))

    def expected(objective, outcome):
        return mean(map(float, re.findall(rf"^{objective}: .*{outcome} ([\d.]+)", printed, re.M)))

    assert expected("click", "click") > expected("revenue", "click")
    assert expected("click", "revenue") < expected("revenue", "revenue")
    assert "Ranked for revenue, against the order shown" in printed
    [slate] = shop.lists("u1")
    assert slate.revenue() == {slate.items[0]: 49.9}


@pytest.mark.slow
def test_the_lift_is_estimated_and_then_measured(shop):
    estimate, start, report = blocks("ship", "sh")

    def wording(text):
        return re.sub(r"(?m) +[+-].*% to .*$", "", text)

    assert wording(*blocks("ship", "text")) in wording(shop.run(estimate))
    shop.run(start)
    url, key, events_url = (shop.variables[name] for name in ("RANK_URL", "SECRET_KEY", "EVENTS_URL"))
    users, items, arms = [f"visitor-{number}" for number in range(20)], ["i9", "i8", "i7"], []
    with Client(url, key, events_url=events_url, timeout=60) as client:
        wait_for(lambda: INCOMING in {client.rank(user, items).model_version for user in users})
        for user in users:
            response = client.rank(user, items)
            client.log_impression(user, response.impression_id, [item.item_id for item in response.items])
            arms.append(response.model_version)
    assert len(shop.lists(*users)) == len(users)
    printed = shop.run(report)
    assert re.search(rf"^users +{arms.count('1')} +{arms.count(INCOMING)}$", printed, re.M)
    assert "Verdict on the incoming order, by the objective (click): cannot tell yet" in printed
    assert "Experiment 1 ended" in printed


@pytest.mark.slow
def test_metaranks_events_are_read_from_a_file_and_over_http(shop):
    shop.save("metarank.jsonl", "metarank", "json")
    printed = shop.run(*blocks("metarank", "sh"))
    assert "impressions: 1\nclicks: 1\n" in printed and "items: 1\n" in printed
    assert json.loads(printed.splitlines()[-1])["accepted"] == 1


@pytest.mark.slow
def test_one_machine_is_healthy_on_its_ports_and_backed_up(shop):
    wait_for(lambda: not status(shop.settings).problems)
    printed = shop.run(blocks("deploy", "sh")[0])
    for name, port in zip(("rank_url", "events_url", "console_url"), shop.ports, strict=True):
        assert f"{name}: http://127.0.0.1:{port}" in printed
    assert "shop.example" in (shop.folder / "first-backup/slatewise.toml").read_text()
