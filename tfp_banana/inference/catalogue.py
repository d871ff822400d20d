"""Which method a `fit` takes when it is given none."""

from tfp_banana.inference.ensemble.members import DeepEnsemble
from tfp_banana.inference.gauss_newton.randomized_map import RandomizedMAP
from tfp_banana.inference.method import Method, Task
from tfp_banana.inference.sampling.chains import Sampling

FOR_EQUATIONS, SAMPLING, ENSEMBLE = RandomizedMAP(), Sampling(), DeepEnsemble()
_FAIR_WORK = 2**40  # Multiplications: a few minutes on a CPU.


def _obstacle(method: Method, task: Task) -> str | None:
    return "a model without `groups`" if task.predictor.effects and not method.infers_groups else method.obstacle(task)


def avoided_work(task: Task) -> float | None:
    """That of sampling, if it is too much and an ensemble can take its place."""
    work = SAMPLING.work(
        task._replace(further_rows=0), SAMPLING.batch_size(task.rows, task.predictor.network.size), None
    )
    return work if work > _FAIR_WORK and not _obstacle(ENSEMBLE, task) else None


def choose(task: Task, asked: Method | None, last: Method | None) -> Method:
    """That of the `last` fit stays if it can run, unless it was a default and there is an equation now.

    A sampler predicts best where it can converge, so it is the default wherever that comes at a fair cost.
    """
    if asked is not None and (obstacle := _obstacle(asked, task)):
        raise ValueError(f"{asked.title} needs {obstacle}. Leave it out, and the default method runs.")
    usual = ENSEMBLE if avoided_work(task) else SAMPLING
    candidates = [asked, None if last in (SAMPLING, ENSEMBLE) else last, FOR_EQUATIONS, last, usual]
    return next(method for method in candidates if method is not None and not _obstacle(method, task))
