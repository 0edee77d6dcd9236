"""The HTML report of a training run."""

from training.report.page import render
from training.report.run import Denoising, Epoch, RunReport

__all__ = ["Denoising", "Epoch", "RunReport", "render"]
