"""What is audited, as draws and what predicts with them: a posterior, a prior, or a plain model's one network."""

import dataclasses
from typing import Any

import tensorflow as tf

from tfp_banana.data.tables import Table
from tfp_banana.fitting.fitted import Fitted
from tfp_banana.likelihoods import Gaussian
from tfp_banana.likelihoods.losses import from_activation, from_keras
from tfp_banana.model import BayesianModel
from tfp_banana.network.carrying import weights_of
from tfp_banana.network.network import check_keras
from tfp_banana.prediction.predictive import Predictive
from tfp_banana.priors import FanIn, Prior, records, units
from tfp_banana.spec import ModelSpec
from tfp_banana.support import randomness


def refuse_plain_options(inputs: object, preprocess: object, loss: object) -> None:
    if any(argument is not None for argument in (inputs, preprocess, loss)):
        raise ValueError("`inputs`, `preprocess` and `loss` are for a plain Keras model. Leave them out.")


def bayesian(subject: BayesianModel | Prior, table: Table, source: str) -> Fitted:
    if isinstance(subject, BayesianModel):
        return subject._fitted(source, first=table)
    predictor = subject.record.predictor or records.rebuild(subject.record)
    units.warn(subject, predictor.encoder, table)
    return Fitted.of_weights(Predictive(predictor), subject.sample(randomness.generator(0, "prior"), 100), subject)


def plain(net: Any, table: Table, names: Any, preprocess: Any, loss: Any) -> Fitted:
    check_keras("model_or_prior", net)
    spec = ModelSpec(net, preprocess, names)
    features = spec.encoder(schema := spec.schema_for(table)).features(table.take(slice(2)))
    # Every float weight counts, so that a model that was frozen after training can be audited too.
    floats = [i for i, variable in enumerate(weights_of(net)) if "float" in variable.dtype]
    predictor = dataclasses.replace(spec, random=None if net.trainable_weights else floats).build(schema, features)
    network, weights = predictor.network, predictor.network.current_weights()
    given = getattr(net, "loss", None) if loss is None else loss
    outputs = predictor.outputs(tf.constant(weights), tf.nest.map_structure(tf.constant, features))
    for head, head_loss, output in zip(predictor.heads, predictor.losses(given), outputs, strict=True):
        try:
            head.likelihood = from_keras(head_loss)
        except ValueError:
            if loss is not None:
                raise
            head.likelihood = from_activation(output) or Gaussian()
        head.likelihood._check_output(output)
    return Fitted.of_weights(Predictive(predictor), weights[None], FanIn().tied_to(network))
