"""What `fit` needs of an inference method."""

import dataclasses
from collections.abc import Sequence
from typing import Generic, NamedTuple, Self, TypeVar

import keras
import numpy as np

from tfp_banana.inference.batches import default_batch_size
from tfp_banana.inference.density import Density
from tfp_banana.inference.loop import Logs, Phase
from tfp_banana.knowledge import Knowledge
from tfp_banana.posterior import Diagnostics, Posterior
from tfp_banana.prediction.predictor import Predictor
from tfp_banana.support.stored import Stored

_USUAL_STEPS = 3000


class Task(NamedTuple):
    """What decides whether a method can run.

    Attributes:
        components: Those of the prior, after any pretraining.
        enforced: The knowledge that is a term of the density.
        is_informed: Whether there is any term, or a prior that says something of particular weights.
        row_cost: The multiplications for one labelled row in one network.
        further_rows: How many rows the further terms take through it in a step.
    """

    predictor: Predictor
    rows: int
    in_memory: bool
    components: int
    enforced: Sequence[Knowledge]
    is_informed: bool
    row_cost: int = 0
    further_rows: int = 0


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class MethodState(Stored):
    """All that a method needs to go on. It is replaced and never changed, so Ctrl-C cannot leave half a step.

    Attributes:
        key: The seed of the run.
        strengths: Those of the density's further terms.
        measures: Their recent means.
        learning_rate: What Keras' callbacks may steer.
    """

    key: int
    step: int = 0
    strengths: np.ndarray
    measures: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(1))
    learning_rate: float | None = None


State = TypeVar("State", bound=MethodState)


class Method(Stored, Generic[State]):
    """A frozen dataclass of a callback's arguments. It writes the first six functions, and the rest have defaults.

    Attributes:
        title: The name of its callback.
        beta: The weight of the log-prior.
        whiten: Whether its positions are in coordinates where the prior is standard normal.
        learns_scales: Whether a position also holds the scales that a prior leaves open. If not, they stay at 1.
        keeps_weights: Whether its posterior lies around the network's present weights.
        trains_as_keras: Whether the network's regularisers and constraints count.
        concludes_slowly: Whether `conclude` takes time, and may be left out for want of it.
        infers_parameters: Whether it can be trusted with the parameters of an equation.
        infers_groups: Whether it can be trusted with the effects of groups, and their spread.
        keeps_path: Whether its draws come from along its way, and not all from where it ends.
        calibrate: Whether its predictions are corrected. None does so where the scales are learned and it is harmless.
        total: The steps that all its phases must share, if they run inside Keras' own `fit`.
        optimizer: The model's, if it takes that.
    """

    beta = 1.0
    keeps_weights = trains_as_keras = concludes_slowly = infers_parameters = infers_groups = keeps_path = False
    calibrate: bool | None = False
    total: int | None = None
    optimizer: keras.optimizers.Optimizer | None = None

    def init(self, density: Density, key: int) -> State:
        raise NotImplementedError

    def phases(self, density: Density, state: State) -> list[Phase]:
        """Those that prepare, and last the one that fills the epochs and gives the draws."""
        raise NotImplementedError

    def step(self, density: Density, state: State, steps: int) -> tuple[State, Logs]:
        """One block of the present phase. It has at most `steps` steps, unless it must run to the end of a window."""
        raise NotImplementedError

    def finish(self, density: Density, state: State) -> Posterior | None:
        """The posterior so far, if there is one."""
        raise NotImplementedError

    def positions(self, density: Density, state: State) -> np.ndarray:
        """One draw for each healthy chain or run: where it is now, or the mean of its Gaussian."""
        raise NotImplementedError

    def diagnose(self, density: Density, state: State, posterior: Posterior, given: list[str]) -> Diagnostics:
        """Whether it has converged. A remedy may name those arguments of `fit` that the user has `given`."""
        raise NotImplementedError

    @property
    def title(self) -> str:
        return type(self).__name__

    @property
    def whiten(self) -> bool:
        return True

    @property
    def learns_scales(self) -> bool:
        return False

    def obstacle(self, task: Task) -> str | None:
        """What it needs and the task lacks, if anything."""
        return None

    def steering_obstacle(self) -> str | None:
        """Why a callback cannot set its learning rate."""
        return f"{self.title} sets its own step. Leave it out, or use Variational() or MAP()"

    def batch_size(self, rows: int, weights: int, asked: int | None = None) -> int:
        return min(rows, asked or default_batch_size(rows, weights))

    def work(self, task: Task, batch_size: int, steps: int | None) -> float:
        """About how many multiplications its forward passes take. None stands for its own number of `steps`."""
        return (steps or _USUAL_STEPS) * (batch_size + task.further_rows) * task.row_cost

    def check_size(self, draw_bytes: int, steps: int | None) -> None:
        """Refuses a run whose draws cannot be kept. None stands for its own number of `steps`."""

    def within(self, total: int) -> Self:
        raise ValueError(f"{self.title} does not run under a plain model's `fit`. Fit banana.BayesianModel(net).")

    def with_optimizer(self, optimizer: keras.optimizers.Optimizer | None) -> Self:
        return self

    def code_hashes(self, predictor: Predictor) -> list[str | None]:
        """A hash of each object of the user's that it runs, and None for one that cannot be seen whole."""
        return []

    def spread(self, density: Density, state: State) -> np.ndarray | None:
        """The scale of each entry of a draw, if it fits a Gaussian by its scales."""
        return None

    def hurried(self, state: State, steps: int) -> State:
        """The state with its preparations cut to about so many more `steps`."""
        return state

    def conclude(self, density: Density, state: State) -> State:
        """The state after any work that is done once, when the steps have ended."""
        return state

    def restart(self, density: Density, state: State, key: int) -> State:
        """A new run for other rows, which may be shorter where `state` shows that it can."""
        return self.init(density, key)
