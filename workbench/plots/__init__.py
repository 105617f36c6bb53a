"""Functions from data to a plotly figure."""

from workbench.plots.search import progress

__all__ = ["progress"]
