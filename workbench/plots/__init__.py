"""Functions from data to a plotly figure."""

from workbench.plots.account import limits
from workbench.plots.comparison import changes
from workbench.plots.energy import energy_front
from workbench.plots.knobs import heat_map, importance, parallel_coordinates
from workbench.plots.model import model_parts, model_times
from workbench.plots.resources import roofline, workspace
from workbench.plots.roofs import Roofs, above_roofs
from workbench.plots.scatter import scatter
from workbench.plots.search import progress, samples, trend

__all__ = [
    "Roofs",
    "above_roofs",
    "changes",
    "energy_front",
    "heat_map",
    "importance",
    "limits",
    "model_parts",
    "model_times",
    "parallel_coordinates",
    "progress",
    "roofline",
    "samples",
    "scatter",
    "trend",
    "workspace",
]
