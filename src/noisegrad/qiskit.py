"""Qiskit primitives on the noisegrad engine: `Estimator` and `EstimatorGradient`."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(
    "noisegrad.interop.qiskit",
    submod_attrs={"estimator": ["Estimator"], "gradient": ["EstimatorGradient"]},
)
