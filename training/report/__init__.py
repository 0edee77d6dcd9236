"""The HTML report of a training run."""

from training.report.page import write_report
from training.report.run import Denoising, Epoch, RunReport

__all__ = ["Denoising", "Epoch", "RunReport", "write_report"]
