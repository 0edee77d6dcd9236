from tests.streaming.files.conftest import read

__all__ = ["read"]
