"""The exact method for noisy circuits: contract a network of Pauli transfer matrices.

docs/backends/density.md explains the idea and leads through the modules. `plan.make_plan` is the place to start.
"""

import random

from noisegrad.engine.backends.density.plan import Survey, make_survey
from noisegrad.engine.backends.density.planning.graph import Node
from noisegrad.engine.backends.density.planning.orders import Annealing, anneal
from noisegrad.engine.backends.density.reach import light_cones
from noisegrad.engine.backends.density.simulation import DensitySimulation

__all__ = ["DensitySimulation", "Survey", "light_cones", "make_survey", "warm_up_planner"]


def warm_up_planner() -> None:
    """Compile the planner's own kernels, which a small circuit does not reach."""
    graph = {number: Node(1.0, {}) for number in range(2)}
    anneal(graph, list(graph), Annealing(1, (1.0,)), random.Random(0))
