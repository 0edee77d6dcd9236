"""The model registry: which models exist, which are deployed, and how scheduled runs ended."""

from slatewise.registry.database import database_url
from slatewise.registry.deployment import INCOMING, Deployment, Experiment
from slatewise.registry.models import Model, Registry
from slatewise.registry.runs import Run

__all__ = ["INCOMING", "Deployment", "Experiment", "Model", "Registry", "Run", "database_url"]
