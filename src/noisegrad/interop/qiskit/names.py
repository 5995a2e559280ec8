"""How Qiskit spells our gates. Both name a gate's wires in the same order."""

from noisegrad.circuit.circuit import KINDS
from noisegrad.circuit.gates import GATES

_RENAMED = {"identity": "id", "cnot": "cx", "toffoli": "ccx", "phase": "p", "cphase": "cp", "u3": "u"}

THEIRS = {name: _RENAMED.get(name, name) for name in [*GATES, "reset"] if name != "rot"}
OURS = {theirs: KINDS[ours] for ours, theirs in THEIRS.items()}
OURS |= {"u1": GATES["phase"], "cu1": GATES["cphase"], "u3": GATES["u3"]}
