"""The tutorial's files and commands as they are printed, with Chromium where it says to open the page."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect

from infra.child import Child
from infra.cron import daily_from_tomorrow
from infra.launcher import down
from infra.ports import free_ports
from tests.servers import need_kafka, program, wait_for
from tests.test_docs import read


@pytest.mark.slow
def test_a_page_and_a_node_server_get_a_trained_shelf(page, cli, settings, tmp_path, all_cores):
    need_kafka()
    program("node")
    text, [port] = read("tutorial.md"), free_ports(0)
    for name, code in re.findall(r"`(\w+\.(?:mjs|html))`.*?```(?:js|html)\n(.*?)```", text, re.S):
        (tmp_path / name).write_text(code)
    start, serve, train, stop = re.findall(r"```sh\n(.*?)```", text, re.S)
    pause = "until [ -e {} ]; do sleep 0.1; done\n"
    script = start + serve + pause.format("clicked") + train + pause.format("seen") + stop
    variables = {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "PORT": str(port),
        "SLATEWISE_HOME": str(settings.home),
        "SLATEWISE_SCHEDULE": daily_from_tomorrow(),  # so that this passes at three in the morning
    }
    shell = Child("tutorial", ["bash", "-eu", "-c", script], tmp_path / "logs/sh.log", os.environ | variables)

    def opens():
        return subprocess.run(["curl", "-s", f"http://127.0.0.1:{port}"], capture_output=True).stdout

    def shelf():
        page.goto(f"http://localhost:{port}")
        expect(page.locator("li")).to_have_count(6)
        return page.locator("li").all_inner_texts()

    shell.start()
    try:
        shell.wait_until(opens, 600)
        first = shelf()[-1]
        expect(page.locator("p")).to_have_text("No model yet")
        visitor = page.context.cookies()[0]["value"]
        page.get_by_text(first).click()
        [click] = wait_for(lambda: cli("user", visitor)["clicks"])
        assert (click["item_id"], click["position"]) == (first.lower().replace(" ", "-"), 6)

        (tmp_path / "clicked").touch()
        shell.wait_until(lambda: re.search("Model 1 was", shell.output()), 600)
        assert "Model 1 was promoted" in shell.output()
        wait_for(lambda: shelf() and page.inner_text("p") == "Ranked by model 1")
        category = first.split()[1]

        def filled():
            """Clicks one more of the category unless the shelf is full of it."""
            if len(own := [title for title in shelf() if title.endswith(category)]) < 6 and own:
                page.get_by_text(own[0]).click()
            return len(own) == 6

        wait_for(filled)
        (tmp_path / "seen").touch()
        assert wait_for(lambda: shell.exit_status is not None) and shell.exit_status == 0
    finally:
        shell.stop(grace=0)
        down(settings.home)
