"""A console that runs in the test's own process, and someone who reads its pages."""

import html
import re
import socket
import threading
from contextlib import contextmanager
from urllib.parse import urlencode

import urllib3

from infra.web.console import create_app
from infra.web.http_server import http_server
from slatewise.key import api_key
from tests.servers import wait_for


class Visitor:
    def __init__(self, url, key):
        self.url, self.key = url, key

    def request(self, method, path, **options):
        return urllib3.request(method, self.url + path, retries=False, timeout=120, **options)

    def get(self, path, status=200, **query):
        headers = {"Authorization": f"Bearer {self.key}"}
        response = self.request("GET", f"{path}?{urlencode(query)}", headers=headers)
        assert response.status == status
        return response.data.decode()

    def read(self, path, status=200, **query):
        return words(self.get(path, status, **query))

    def read_until(self, path, wanted):
        """The page, once the work in the background has brought these words."""
        return wait_for(lambda: wanted in (text := self.read(path)) and text)


def words(page):
    inline = re.sub(r"</?(a|b|bdi|code)\b[^>]*>", "", page)
    return html.unescape(" ".join(re.sub("<[^>]*>", " ", inline).split()))


def marked_items(page, mark=""):
    return [html.unescape(one) for one in re.findall(f'data-item="([^"]*)"{mark}', page)]


@contextmanager
def visiting(settings):
    server = http_server(settings, create_app(settings))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=[[listener]])
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread.start()
        try:
            yield Visitor(url, api_key(settings))
        finally:
            server.should_exit = True
            thread.join()
