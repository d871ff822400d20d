"""What fewer draws in the export gain in latency, and lose in the answer, on income with 2,000 labels."""

import functools
import tempfile
import timeit
from typing import Any

import numpy as np
import tensorflow as tf

import tfp_banana as banana
from benchmarks.runner import Runner
from benchmarks.tasks import census, networks, splits


def run(runner: Runner) -> None:
    pool, held = census.load("income", runner.data, runner.validation)
    request = {name: tf.constant(held.x[name], tf.float32) for name in pool.inputs}
    one = {name: values[:1] for name, values in request.items()}

    @functools.cache
    def served(seed: int) -> dict[int, Any]:
        model = networks.bayesian("plain prior", None, splits.labelled(pool, 2000, seed), pool, networks.BINARY, seed)
        found = {}
        for count in (200, 50, 10):
            with tempfile.TemporaryDirectory() as folder:
                model.export(folder, draws=count)
                found[count] = tf.saved_model.load(folder)
        return found

    def measure(case: str, seed: int) -> dict[str, Any]:
        pair = [served(seed)[count].serve for count in (int(case.split()[0]), 200)]
        own, whole = (np.ravel(serve(request)["probability"]) for serve in pair)
        seconds = np.min([[timeit.timeit(functools.partial(f, one), number=1) for f in pair] for _ in range(200)], 0)
        return {
            "time for one row, against 200 draws": seconds[0] / seconds[1],
            "mean change of the probability": np.abs(own - whole).mean(),
            "NLL": banana.measures.nll(held.y, own),
        }

    runner.table("serving", [f"{count} draws" for count in (200, 50, 10)], measure)
