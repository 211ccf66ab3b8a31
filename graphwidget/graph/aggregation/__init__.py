"""MindInsight's view of a graph: like nodes in one scope, and weights beside their users."""

from graphwidget.graph.aggregation.arrangement import aggregate_columns

__all__ = ["aggregate_columns"]
