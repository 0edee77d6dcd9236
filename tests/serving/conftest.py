import pytest

from tests.servers import program
from tests.serving.homes import with_two_models


@pytest.fixture(scope="module")
def home(trained, tmp_path_factory):
    """For the servers of one file."""
    program("java")
    return with_two_models(trained, tmp_path_factory.mktemp("served"))
