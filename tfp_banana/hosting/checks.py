"""What a plain model may have that a posterior cannot honour."""

import keras
import numpy as np
import tensorflow as tf

from tfp_banana.fitting.plan import Plan
from tfp_banana.fitting.state import State
from tfp_banana.prediction.predictor import Examples
from tfp_banana.support import checks, randomness

_ROWS, _DRAWS = 256, 8
_FAR = 20  # Times the size of the prior's outputs.


def of_model(model: keras.Model, plan: Plan) -> None:
    if plan.priors and plan.priors[0].settings.components:
        raise ValueError("Layers carry one Gaussian. Leave `components` out, or use BayesianModel.")
    if any(piece._constants for request in plan.terms for piece in request.pieces):
        raise ValueError("Layers have no place for the parameters of an equation. Fit banana.BayesianModel(net).")
    if getattr(model.optimizer, "inner_optimizer", model.optimizer).use_ema:
        raise ValueError("An optimizer with use_ema would replace the weights that the draws belong to. Leave it out.")
    if getattr(model._compile_loss, "_user_loss_weights", None) is not None:
        raise ValueError("A likelihood takes no `loss_weights`. Use banana.likelihoods.FromLoss(loss, weight).")


def of_labels(state: State, examples: Examples) -> None:
    """A plain model has no target map, so its prior may be unable to reach the labels."""
    predictor, few = state.built, examples.take(slice(_ROWS))
    if predictor.network.tuned or not any(head.likelihood.uses_target for head in predictor.heads):
        return
    features, draws = (
        tf.nest.map_structure(tf.constant, few.features),
        state.prior._draw(randomness.generator(0), _DRAWS),
    )
    outputs = zip(*(predictor.outputs(tf.constant(draw), features) for draw in draws), strict=True)
    for head, labels, drawn in zip(predictor.heads, few.labels, outputs, strict=True):
        if head.likelihood.uses_target and head.trial is None:
            ours, theirs = (float(np.sqrt(np.mean(np.square(own)))) for own in (np.array(drawn), labels))
            if theirs > _FAR * ours:
                checks.warn(
                    f"The labels are about {theirs:.3g} in size, and the prior's outputs about {ours:.2g}, so the "
                    "prior would hold the fit back. Standardise the labels, or end the model in "
                    f"keras.layers.Rescaling({np.std(labels):.3g}, {np.mean(labels):.3g})."
                )
