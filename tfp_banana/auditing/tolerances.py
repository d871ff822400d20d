"""An audit's default tolerances. Those of a model come from its predictions, so they suit any units and any model."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfp_banana.inference.terms.enforcement import reference_draws
from tfp_banana.knowledge.binding import Binding
from tfp_banana.knowledge.function import Outputs
from tfp_banana.prediction.heads import Output
from tfp_banana.prediction.predictor import Predictor
from tfp_banana.priors import FanIn, Prior
from tfp_banana.support import randomness

_DRAWS, _LEAST = 16, 1e-12


def _rows(binding: Binding) -> int:
    return 4096 if binding.knowledge.population_rows else 256


def of_prior(binding: Binding, base: Prior) -> float:
    """That of pretraining."""
    baseline = binding.survey(reference_draws(binding.predictor, base, 0), _rows(binding))
    return binding.tolerance(float(baseline[:, 1].mean()), enforcing=False)


def of_model(binding: Binding, features: Any, outputs: list[Output], spread: float) -> float:
    """That of `Enforce`. The model gives these `outputs` for `features`, and its predictions have this `spread`."""
    if (baseline := binding.knowledge.audit_baseline(binding.source, spread)) is None:
        predictor, rng = binding.predictor, randomness.generator(0, "survey")
        data = binding.take(rng.permutation(binding.rows)[: _rows(binding)])
        draws = FanIn().tied_to(predictor.network).sample(rng, _DRAWS)
        networks = (_scaled(predictor, tf.constant(draw), features, outputs, rng) for draw in draws)
        violations = np.array([np.mean(binding.values(binding.function(network, data))[1]) for network in networks])
        if not np.isfinite(violations).any():
            raise ValueError(f"{binding.knowledge} is NaN or infinite under random networks. Give it a `tolerance`.")
        baseline = float(violations[np.isfinite(violations)].mean())
    default = binding.knowledge.default_tolerance(baseline, True, binding.selection)
    return max(default, _LEAST * min(1.0, spread**2 or 1.0))


def _scaled(
    predictor: Predictor, weights: tf.Tensor, features: Any, like: list[Output], rng: np.random.Generator
) -> Outputs:
    """The network under `weights`, with outputs that spread as those of `like` do, around a level within them."""
    maps, named = [], predictor.layout.unpack(weights).named
    for theirs, ours in zip(like, predictor.outputs(weights, features), strict=True):
        wanted, moments = (np.asarray(theirs.head.logits(values)) for values in (theirs.raw, ours))
        factor = wanted.std(0) / np.where(moments.std(0) > 0, moments.std(0), 1)
        level = wanted.mean(0) + wanted.std(0) * rng.standard_normal(wanted.shape[1:]).astype(wanted.dtype)
        maps.append((moments.mean(0), factor, level))

    def outputs(features: Any, groups: object) -> list[Output]:
        by_head = []
        for head, raw, (centre, factor, level) in zip(
            predictor.heads, predictor.outputs(weights, features), maps, strict=True
        ):
            raw = (head.logits(raw) - centre) * factor + level
            by_head.append(head.output(head.classifier._output(raw) if head.classifier else raw, named))
        return by_head

    return outputs
