"""PennyLane: the device `noisegrad.mixed`, and conversion of circuits and observables in both directions."""

from noisegrad.interop.extras import extra

with extra("pennylane"):
    import pennylane  # noqa: F401

from noisegrad.interop.pennylane.device import MixedDevice
from noisegrad.interop.pennylane.export import to_pennylane
from noisegrad.interop.pennylane.tracing import from_pennylane

__all__ = ["MixedDevice", "from_pennylane", "to_pennylane"]
