"""Finds structure in flat graphs, and keeps every scope small enough to draw."""

from graphwidget.graph.grouping.regroup import display_hierarchy, infer_scopes
from graphwidget.graph.grouping.signatures import scope_signatures

__all__ = ["display_hierarchy", "infer_scopes", "scope_signatures"]
