"""Follows a harmful NaN or infinity back to the op where it began."""

from graphwidget.runs.diagnosis.investigation import diagnose
from graphwidget.runs.diagnosis.result import Diagnosis

__all__ = ["Diagnosis", "diagnose"]
