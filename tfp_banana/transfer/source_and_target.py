"""The two networks of a transfer, each with its prior, its inputs and its outputs, checked against each other."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

from tfp_banana import compat
from tfp_banana.data import tables
from tfp_banana.data.inputs import declared_inputs
from tfp_banana.data.tables import Table
from tfp_banana.fitting.state import ModelState
from tfp_banana.network.carrying import carriers_of
from tfp_banana.priors import FanIn, Prior, records
from tfp_banana.spec import ModelSpec
from tfp_banana.support import randomness


def _shapes(tensors: Any) -> list[tuple[int | None, ...]] | None:
    return [tuple(tensor.shape[1:]) for tensor in tf.nest.flatten(tensors)] if tensors else None


def _declared(net: keras.layers.Layer) -> dict[str, Any]:
    inputs = declared_inputs(net)
    return {"inputs": _shapes(inputs), "outputs": _shapes(inputs and net.outputs)}


def _refuse_unequal(what: str, source: Any, target: Any) -> None:
    if source is None or target is None:
        return
    pairs = zip(source, target, strict=False)
    if len(source) != len(target) or not all(tf.TensorShape(a).is_compatible_with(b) for a, b in pairs):
        remedy = {
            "inputs": "Pass to_source=, a function from the new inputs to the old, or add a Reshape layer.",
            "outputs": "A prior moves only between networks with the same outputs.",
        }
        source, target = (shapes[0] if len(shapes) == 1 else shapes for shapes in (source, target))
        raise ValueError(
            f"The prior's network has {what} of shape {source}, and `target_net` has {target}. {remedy[what]}"
        )


class SourceAndTarget:
    """`source` and `target` are each the state of a model that is never fitted."""

    def __init__(
        self,
        prior: Prior,
        source_net: keras.layers.Layer | None,
        target_net: keras.layers.Layer,
        to_source: Callable[[Any], Any] | None,
        names: Sequence[str] | None,
        preprocess: keras.layers.Layer | None,
        seed: int,
    ) -> None:
        theirs = _source_preprocess(prior, preprocess)
        logs = any(target is not None and target.log for target in prior.record.targets)
        net = _source_net(prior) if source_net is None else source_net
        # Beside layers that carry a prior, the ordinary ones may be no part of it.
        random = prior.record.network.random if prior.record.network and carriers_of(net) else None
        spec = ModelSpec(net, theirs, None, "log" if logs else "standardize", seed, random=random)
        self.source = ModelState(spec, prior)
        if net.built and net.weights:
            self.source.attach_network()
        self.to_source, self._chosen = to_source, names is not None
        ours = theirs if preprocess is None and to_source is None and names is None else preprocess
        self.target = ModelState(ModelSpec(target_net, ours, names, "standardize", seed), FanIn())
        if target_net.built and target_net.weights:
            self.target.attach_network()
        declared = _declared(net), _declared(target_net)
        self._reads_alike = to_source is None and names is None and ours is theirs
        for what in ["inputs"] * self._reads_alike + ["outputs"]:
            _refuse_unequal(what, declared[0][what], declared[1][what])

    def convert(self, table: Table) -> Table:
        """The target's rows as the source takes them."""
        if self.to_source is None:
            return table
        given = tables.as_given(table.kind, copy.deepcopy(table.columns))
        converted = tables.read(self.to_source(given), "the result of to_source")
        if len(converted) != len(table):
            raise ValueError(f"`to_source` returns {len(converted)} rows for {len(table)}. Keep every row.")
        return converted

    def meet(self, table: Table) -> None:
        """Builds both sides on the rows of `table`, and gives the target's outputs the source's meaning."""
        converted = self.convert(table)
        source = self.source.build(converted)
        source.encoder.check(converted, "x" if self.to_source is None else "the result of to_source")
        self.source.check_units(converted)
        if self.to_source is None and not self._chosen and source.encoder.schema.kind == table.kind == "named":
            self.target.respecify(inputs=source.encoder.schema.names)
        target = self.target.build(table, source.encoder.schema if self._reads_alike else None)
        target.encoder.check(table)
        _refuse_unequal("outputs", *([head.shape for head in side.heads] for side in (source, target)))
        for state, rows in ((self.source, converted), (self.target, table)):
            state.settle(rows)
            state.settled = True
            self._describe_outputs(state, rows)

    def _describe_outputs(self, state: ModelState, table: Table) -> None:
        predictor = state.built
        features = tf.nest.map_structure(tf.constant, predictor.encoder.features(table.take(slice(2))))
        outputs = predictor.outputs(tf.constant(predictor.network.current_weights()), features)
        for head, output, described in zip(predictor.heads, outputs, self.source.given.record.outputs, strict=False):
            head.restore(described)
            # One network may end in a softmax or sigmoid where the other returns logits.
            if head.classifier and (state is self.target or compat.keras_logits(output) is not None):
                head.classifier.from_logits = compat.keras_logits(output) is None


def _source_net(prior: Prior) -> keras.layers.Layer:
    record = prior.record
    network = records.stored_network(record) or (record.predictor and record.predictor.network)
    if not network:
        raise ValueError(
            "The prior does not hold its network (which has custom layers or large frozen weights, or was never "
            "attached to it). Pass it as source_net=."
        )
    return network.net


def _source_preprocess(prior: Prior, given: keras.layers.Layer | None) -> keras.layers.Layer | None:
    record = prior.record
    if record.preprocess is None:
        return None if record.inputs else given
    stored = records.stored_preprocess(record) or (record.predictor and record.predictor.encoder.preprocess)
    if stored is None and (given is None or randomness.digest(given.get_weights()) != record.preprocess.hash):
        raise ValueError(
            "The prior was learned behind a `preprocess` that its file does not hold. Pass that one, with the same "
            "weights, as preprocess=."
        )
    return given if stored is None else stored
