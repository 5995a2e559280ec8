"""Values and gradients of circuits, by the method that suits them. It knows nothing of training.

docs/engine.md is the map: `model` takes calls, `select` chooses a method, `backends` simulate, and `frontend` and
`runtime` hold what the backends share. `api` is the contract between them.
"""

from noisegrad.engine.api import (
    NOTHING,
    Call,
    ErrorParts,
    Feature,
    Gradients,
    Method,
    Plan,
    Problem,
    method_from_data,
    register,
)
from noisegrad.engine.backends.density import light_cones
from noisegrad.engine.backends.mps import MPS
from noisegrad.engine.backends.mps.operator import MPO
from noisegrad.engine.backends.pauli import PauliPropagation
from noisegrad.engine.backends.statevector import Trajectories
from noisegrad.engine.estimate import EVIDENCE, Estimate, Evidence, weakest
from noisegrad.engine.frontend.expressions import Expressions
from noisegrad.engine.frontend.light_cones import cone_wires
from noisegrad.engine.frontend.shots import (
    draw_counts,
    draw_mean_sign,
    draw_outcomes,
    draw_successes,
    normalised,
)
from noisegrad.engine.frontend.spots import spread_out
from noisegrad.engine.methods import choose_method
from noisegrad.engine.model.arguments import check_settings, real_array
from noisegrad.engine.model.fisher import fisher_information
from noisegrad.engine.model.model import Model
from noisegrad.engine.model.pullback import Pullback
from noisegrad.engine.model.samples import sampling_problem
from noisegrad.engine.model.signature import CheckedCall, Signature
from noisegrad.engine.select.exact import Exact
from noisegrad.engine.warm import warm_up

__all__ = [
    "EVIDENCE",
    "MPO",
    "MPS",
    "NOTHING",
    "Call",
    "CheckedCall",
    "ErrorParts",
    "Estimate",
    "Evidence",
    "Exact",
    "Expressions",
    "Feature",
    "Gradients",
    "Method",
    "Model",
    "PauliPropagation",
    "Plan",
    "Problem",
    "Pullback",
    "Signature",
    "Trajectories",
    "check_settings",
    "choose_method",
    "cone_wires",
    "draw_counts",
    "draw_mean_sign",
    "draw_outcomes",
    "draw_successes",
    "fisher_information",
    "light_cones",
    "method_from_data",
    "normalised",
    "real_array",
    "register",
    "sampling_problem",
    "spread_out",
    "warm_up",
    "weakest",
]
