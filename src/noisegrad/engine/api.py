"""The contract between `Model` and a method of simulation.

A `Method` is a small immutable value, such as "256 trajectories". It prepares a `Problem` (the circuit and its
outputs) into a `Simulation`, once. The simulation then serves any number of `Call`s, each of which brings numbers for
the weights and inputs. docs/engine.md shows how to add a method.
"""

from __future__ import annotations

import dataclasses
import enum
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from noisegrad._util.memory import readable
from noisegrad.circuit import Operation, Output
from noisegrad.engine.runtime.memory import MemoryBudget
from noisegrad.errors import NoisegradError, TooLargeError, unknown

#: Stands for an array that a call does not have. Compiled kernels cannot take None in its place.
NOTHING = np.empty(0)


class Feature(enum.Enum):
    """Something that not every method can do. The value names it in a refusal."""

    MID_CIRCUIT_MEASUREMENT = "mid-circuit measurement"
    POSTSELECTION = "postselection"
    SNAPSHOTS = "snapshots"
    SECOND_DERIVATIVES = "forward mode and second derivatives"
    #: A method without these two is not refused. The front end draws the samples from the probabilities of all
    #: outcomes, where those fit, and derives `Log` and `Value` from linear outputs.
    WIDE_SAMPLES = "samples of many wires"
    NONLINEAR_OUTPUTS = "Log and Value"


class Method(ABC):
    """A way to simulate, with its settings. A subclass is a frozen dataclass whose fields are plain numbers.

    The fields say how hard to try, and `prepare` may not depend on them: all methods of one class share one
    `Simulation`, which finds the fields in `call.method`. A random method names its seed `seed`.

    Attributes:
        name: The word that stands for it in text and in saved files, such as "pauli".
        features: What it can do beyond gates, channels and linear outputs. Anything else is refused by name.
        exact: Whether its only error is rounding.
        predictable: Whether its `Plan` knows the cost of a call beforehand, whatever the weights.
        tracks_fidelity: Whether it holds a pure state and measures how much of that it discards. Its error is then
            better founded than one that is fitted to what truncation in the Pauli basis drops.
    """

    name: ClassVar[str]
    features: ClassVar[frozenset[Feature]] = frozenset()
    exact: ClassVar[bool] = False
    predictable: ClassVar[bool] = True
    tracks_fidelity: ClassVar[bool] = False

    @staticmethod
    @abstractmethod
    def prepare(problem: Problem) -> Simulation:
        """Do the work that all calls share, and allocate no state.

        Args:
            problem: The circuit and its outputs. They are linear, unless `features` has `NONLINEAR_OUTPUTS`.

        Returns:
            What serves the calls. For linear outputs it is a `Backend`.
        """

    @property
    def random(self) -> bool:
        """Whether its error is statistical, so that `redrawn` gives an independent result."""
        return False

    @property
    def resolution(self) -> float:
        """The share of an observable's largest Pauli coefficient below which it cannot tell a value from 0."""
        return 0.0

    def redrawn(self, *key: int) -> Method:
        """Keep the effort, and change the random numbers.

        Args:
            key: Whole numbers, such as a step of training. Each key gives an independent draw.

        Returns:
            The method with another seed, or itself if it is not random.
        """
        if not self.random:
            return self
        spawn_key = [len(key), *(int(part) % 2**64 for part in key)]
        sequence = np.random.SeedSequence(self.to_data()["seed"], spawn_key=spawn_key)
        return self._with(seed=int(sequence.generate_state(1, np.uint64)[0]) >> 1)

    def tightened(self, factor: float) -> Method:
        """Raise the effort.

        Args:
            factor: By which the error should shrink.

        Returns:
            A method of the same kind.
        """
        return self

    def rebalanced(self, truncation: float, statistical: float) -> Method:
        """Raise the effort against each part of the error separately. Only a method with both parts need do so.

        Args:
            truncation: The factor by which the error from truncation should shrink.
            statistical: The factor by which the statistical error should shrink.

        Returns:
            A method of the same kind.
        """
        return self.tightened(statistical if self.random else truncation)

    def for_samples(self) -> Method:
        """Suit the effort to probabilities that bits will be drawn from, whose errors add up.

        Returns:
            The method that `Model.sample` uses.
        """
        return self

    def to_data(self) -> dict[str, Any]:
        """Save the method. `method_from_data` is the inverse.

        Returns:
            Its name and every setting, ready for JSON.
        """
        return {"name": self.name} | {
            setting.name: getattr(self, setting.name) for setting in self._settings()
        }

    @property
    def label(self) -> str:
        """Its text without the seed. Reports show this, since training draws a new seed at each step."""
        return str(self._with(seed=0) if self.random else self)

    def __str__(self) -> str:
        """The text that `method=` reads: the name, then each setting that is not at its default."""
        words = [self.name]
        skipped_one = False
        for setting in self._settings():
            value = getattr(self, setting.name)
            if value == setting.default:
                skipped_one = True
                continue
            number = f"{value:.15g}" if isinstance(value, float) else str(value)
            words.append(f"{setting.name}={number}" if skipped_one else number)
        return ":".join(words)

    def _settings(self) -> tuple[dataclasses.Field, ...]:
        return dataclasses.fields(self)  # type: ignore[arg-type]

    def _with(self, **settings: Any) -> Method:
        return dataclasses.replace(self, **settings)  # type: ignore[type-var]


#: The methods that text and saved files can name. `engine/methods.py` registers those that noisegrad has.
REGISTRY: dict[str, type[Method]] = {}


def register(method: type[Method]) -> type[Method]:
    """Let text and saved files name this class of methods.

    Args:
        method: A subclass of `Method` with a `name`.

    Returns:
        The same class, so that this serves as a decorator too.
    """
    REGISTRY[method.name] = method
    return method


def method_from_data(data: Mapping[str, Any]) -> Method:
    """Rebuild a method that was saved.

    Args:
        data: What `Method.to_data` gave.

    Returns:
        An equal method.
    """
    settings = dict(data)
    name = settings.pop("name", None)
    if name not in REGISTRY:
        raise unknown("method", name, REGISTRY)
    try:
        return REGISTRY[name](**settings)
    except TypeError:
        raise NoisegradError(f"The method {name!r} does not have the settings {settings}.") from None


class GaveUp(TooLargeError):
    """A call with a finite allowance was broken off, since truncation had left next to nothing of its state.

    Attributes:
        progress: The share of the circuit that was done. If it is large, a tighter method may get through.
    """

    progress = 0.0


class ErrorParts(NamedTuple):
    """What a simulation knows about its errors, beyond their sizes. Both arrays are flat, like the errors.

    Attributes:
        statistical: The part of each error that comes from a finite number of random draws. The rest comes from
            truncation, and is only an estimate.
        bound: A proven bound on that rest, or infinity where there is none. It may be far wider than the estimate.
    """

    statistical: np.ndarray
    bound: np.ndarray

    @classmethod
    def usual(cls, method: Method, errors: np.ndarray) -> ErrorParts:
        """A random method's errors are all statistical. Another's are only estimates, unless they are 0."""
        if method.random:
            return cls(errors.copy(), np.zeros(errors.size))
        return cls(np.zeros(errors.size), np.where(errors == 0, 0.0, np.inf))


class DirectionSizes(NamedTuple):
    """How many numbers a direction of forward mode holds of each kind: as many as the problem has, or none."""

    weights: int
    strengths: int
    inputs: int


@dataclass(frozen=True)
class Problem:
    """What to simulate, and with which resources.

    Attributes:
        operations: With the noise in place. Their parameters may be expressions in weights, strengths and inputs.
        width: The number of columns that the outputs fill.
        batch: About how many samples a call brings.
        budget: The memory that a call may use, and the idle buffers that count against it.
        threads: The most cores that a call may use, or None for all.
        simulation_by: Gives the simulation of this problem by another method.
        directions: The outputs are differentiated along each in turn. A call brings their numbers after its own
            weights, strengths and inputs, and its gradients are as long.
        precise_columns: Those whose logarithm will be taken, so that a tiny value must keep its digits.
    """

    operations: Sequence[Operation]
    num_wires: int
    num_weights: int
    num_strengths: int
    num_inputs: int
    outputs: Sequence[Output]
    width: int
    batch: int = 1
    budget: MemoryBudget = field(default_factory=MemoryBudget, repr=False)
    threads: int | None = None
    simulation_by: Callable[[Method], Simulation] = field(default=None, repr=False)  # type: ignore[assignment]
    directions: tuple[DirectionSizes, ...] = ()
    precise_columns: frozenset[int] = frozenset()


@dataclass(frozen=True)
class Plan:
    """What one value and gradient will take, known before any state is allocated.

    Attributes:
        method: The method, in words.
        live_qubits: The qubits that the largest state spans.
        memory: The bytes that it needs.
        budget: The bytes that it may use.
        seconds: A rough estimate for one core and the problem's batch. It is the same on every machine.
        shared_flops: The arithmetic that is spent once in each call.
        sample_flops: The arithmetic that is spent on each sample.
        refusal: Why the job cannot run, and what would help. It is empty if the job `fits`.
    """

    method: str
    live_qubits: int
    memory: float
    budget: float
    seconds: float
    shared_flops: float = 0.0
    sample_flops: float = 0.0
    refusal: str = ""

    @property
    def fits(self) -> bool:
        """Whether the job can run."""
        return not self.refusal

    @property
    def flops(self) -> float:
        """The arithmetic for one value and gradient, with one sample."""
        return self.shared_flops + self.sample_flops

    def __str__(self) -> str:
        if self.refusal:
            return self.refusal
        lines = [f"method       {self.method}", f"live qubits  {self.live_qubits}"]
        if self.flops:
            per_sample = f", plus {self.sample_flops:.3g} for each sample" if self.sample_flops else ""
            lines.append(f"arithmetic   {self.shared_flops:.3g} flops for a value and gradient{per_sample}")
        lines.append(f"memory       {readable(self.memory)} of a budget of {readable(self.budget)}")
        return "\n".join(lines)


class Call:
    """The checked arguments of one call: contiguous float64 arrays that nobody else holds or changes.

    A *run* is one set of weights, and a *sample* is one row of inputs. A `lockstep` call holds several independent
    runs, such as the seeds of a study, and a run's numbers may then not depend on the other runs.

    Attributes:
        runs: How many sets of weights there are.
        samples: The rows of inputs in each run; 0 without inputs.
        weights: runs × weights numbers. The array also serves as a token for this call.
        strengths: runs × strengths numbers, or `NOTHING` where they are constants of the operations.
        inputs: samples × inputs numbers that the runs share, runs × samples × inputs, or `NOTHING`.
        first_sample: Where this is a part of a larger call, the number of its first sample there.
        allowance: The seconds of one core that the call may take. They are estimated from counted work, and so are
            the same on every machine.
        spent: The seconds that it has taken. A method that is not `predictable` adds to them as it goes, and
            raises `TooLargeError` past the allowance.
        for_strengths: Whether `backward` is asked for the strengths' sake. Truncation then heeds them too.
        memo: Whatever the simulation wants to find again in `backward`.
    """

    first_sample = 0
    allowance = math.inf
    spent = 0.0
    for_strengths = False
    memo: object = None

    def __init__(
        self,
        method: Method,
        runs: int,
        samples: int,
        weights: np.ndarray,
        strengths: np.ndarray = NOTHING,
        inputs: np.ndarray = NOTHING,
        lockstep: bool = False,
    ) -> None:
        self.method = method
        self.runs = runs
        self.samples = samples
        self.weights = weights
        self.strengths = strengths
        self.inputs = inputs
        self.lockstep = lockstep

    def part(self, runs: slice = slice(None), samples: slice = slice(None)) -> Call:
        """Some runs and samples as a call of their own, which has what is left of the allowance and no memo."""
        weights, strengths, inputs = self.weights, self.strengths, self.inputs
        if self.lockstep:
            weights = weights[runs]
            strengths = NOTHING if strengths is NOTHING else strengths[runs]
            inputs = inputs[runs] if inputs.ndim == 3 else inputs
        sample_numbers = range(self.samples)[samples]
        if len(sample_numbers) < self.samples:
            inputs = np.ascontiguousarray(inputs[..., samples, :])
        num_runs = len(range(self.runs)[runs])
        part = Call(self.method, num_runs, len(sample_numbers), weights, strengths, inputs, self.lockstep)
        part.first_sample = self.first_sample + sample_numbers.start
        part.allowance = self.allowance - self.spent
        part.for_strengths = self.for_strengths
        return part

    def of_samples(self, indices: np.ndarray) -> Call:
        """A fresh call with any choice of the samples. They are numbered anew, and so get other random numbers."""
        other = self.part()
        other.samples = len(indices)
        other.inputs = np.ascontiguousarray(self.inputs[..., indices, :])
        return other

    def under(self, method: Method) -> Call:
        """A fresh call with the same arguments, under another method."""
        other = self.part()
        other.method = method
        return other


class Gradients(NamedTuple):
    """Flat arrays: runs × weights, runs × strengths and runs × samples × inputs. The last two may be `NOTHING`."""

    weights: np.ndarray
    strengths: np.ndarray
    inputs: np.ndarray

    def plus(self, other: Gradients) -> Gradients:
        """The sum of two gradients for the same call."""
        return Gradients(*(mine if mine is NOTHING else mine + theirs for mine, theirs in zip(self, other)))


class Simulation(Protocol):
    """A prepared problem. Any number of threads may call it at once.

    `outputs`, `errors` and `cotangents` are flat arrays of runs × max(samples, 1) × width numbers. A job that does
    not fit raises `TooLargeError`.
    """

    def plan(self, method: Method) -> Plan:
        """The cost of a value and its gradient."""

    def forward(self, call: Call, outputs: np.ndarray, keep: bool) -> None:
        """Fill `outputs`. With `keep`, `backward` is likely to follow, so truncation may keep more."""

    def backward(self, call: Call, cotangents: np.ndarray, outputs: np.ndarray = NOTHING) -> Gradients:
        """The gradients of cotangents · outputs, whether or not `forward` ran. It also fills `outputs` if given."""

    def estimate(self, call: Call, outputs: np.ndarray, errors: np.ndarray) -> ErrorParts | None:
        """Fill `outputs` as `forward` does, and `errors` with distances that cover the truth 95% of the time.

        A result of None stands for `ErrorParts.usual`. Errors that are not proven get checked by other methods.
        """


class Backend(Simulation, Protocol):
    """A simulation of linear outputs alone, to which the front end adds the rest."""

    @property
    def bytes_per_sample(self) -> float:
        """The memory that each sample of each run takes during a call. The front end splits calls to bound it."""
