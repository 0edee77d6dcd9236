"""The console."""

from fastapi import FastAPI

from slatewise.settings import Settings


def create_app(settings: Settings) -> FastAPI:
    return FastAPI(openapi_url=None)
