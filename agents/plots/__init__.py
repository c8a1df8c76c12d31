"""Pictures of runs, values and policies. A `plot_` function returns a figure, and a `draw_` one fills your axes."""

from tdmc_agents.plots.comparison import plot_comparison
from tdmc_agents.plots.curves import draw_band, plot_learning_curves
from tdmc_agents.plots.graph import draw_mdp, plot_mdp
from tdmc_agents.plots.map import draw_grid
from tdmc_agents.plots.policy import plot_policy, plot_visits
from tdmc_agents.plots.sensitivity import plot_sensitivity

__all__ = [
    "draw_band",
    "draw_grid",
    "draw_mdp",
    "plot_comparison",
    "plot_learning_curves",
    "plot_mdp",
    "plot_policy",
    "plot_sensitivity",
    "plot_visits",
]
