import pytest

from tests.infra.web.console.visitor import visiting


@pytest.fixture
def console(settings):
    with visiting(settings) as visitor:
        yield visitor
