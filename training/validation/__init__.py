"""Checks on the training window that stop a run on broken data and name the cause."""

from training.validation.judge import Check, Validation, validate
from training.validation.measures import Measure
from training.validation.profile import Profile

__all__ = ["Check", "Measure", "Profile", "Validation", "validate"]
