"""What a model holds at present. The spec, the checkpoints and the posterior in it are replaced, and never changed."""

import contextlib
import dataclasses
import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfp_banana.data import columns, standardising
from tfp_banana.data.categories import adaptation
from tfp_banana.data.inputs import Schema
from tfp_banana.data.tables import Table
from tfp_banana.data.tabular import Tabular
from tfp_banana.fitting import fingerprint
from tfp_banana.fitting.checkpoint import Checkpoint, Request
from tfp_banana.fitting.fitted import Fitted
from tfp_banana.inference.density import Density, Term
from tfp_banana.inference.pretraining.search import SearchState
from tfp_banana.knowledge.binding import Binding
from tfp_banana.layers import parts
from tfp_banana.likelihoods import FromLoss, Likelihood, catalogue
from tfp_banana.likelihoods.losses import Losses
from tfp_banana.network import carrying
from tfp_banana.network.devices import Replicas
from tfp_banana.network.network import Network
from tfp_banana.posterior import Posterior
from tfp_banana.prediction.heads import Head
from tfp_banana.prediction.parameters import Parameter
from tfp_banana.prediction.predictive import Predictive
from tfp_banana.prediction.predictor import Predictor
from tfp_banana.prediction.target import TargetMap
from tfp_banana.priors import Prior, compatibility, records, units
from tfp_banana.spec import ModelSpec
from tfp_banana.support import checks, randomness

_STATISTICS_ROWS, _STATISTICS_DRAWS = 512, 8  # They give a fresh BatchNormalization its statistics.
Deferred = Posterior | Callable[[], Posterior | None] | None


def read_seed(seed: int | None, replicas: Replicas | None) -> int:
    """The user's seed; or a random one, which all workers share."""
    if seed is not None:
        return checks.count("seed", seed, 0)
    chosen = str(random.randrange(2**31)).encode()
    return int(chosen if replicas is None else replicas.from_chief(chosen))


def read_names(inputs: Sequence[str] | None) -> list[str] | None:
    names = None if inputs is None else list(map(str, columns.listed(inputs)))
    if names is not None and not 0 < len(set(names)) == len(names):
        raise ValueError(f"`inputs` must name each column once. Received: inputs={names}")
    return names


@dataclasses.dataclass
class Cache:
    """Graphs and terms, kept from one call to the next. `network` is a hash of what they all hold for.

    `learned` has a few rows of the last pretraining's knowledge. Each entry stands under a hash of what it was made of.
    """

    network: str | None = None
    predictive: Predictive | None = None
    terms: dict[tuple[str | None, str], list[Term]] = dataclasses.field(default_factory=dict)
    learned: dict[str | None, list[Binding]] = dataclasses.field(default_factory=dict)
    density: dict[str | None, Density] = dataclasses.field(default_factory=dict)


class ModelState:
    """That of one model.

    Attributes:
        given: The prior that the user passed, which is never changed.
        base: Its copy for this network, from which pretraining starts.
        prior: The prior in force: `base`, or what pretraining learned.
        network: None until the user's network is built.
        predictor: None until the model has seen data.
        settled: Whether the network's fixed state is final, since something has been learned under it.
        lent: The user's `Tabular`, of which the spec has a copy, and its `adaptation` at that time.
        awaits_backup: Whether a file that is loaded now is a backup.
    """

    def __init__(self, spec: ModelSpec, prior: Prior) -> None:
        self.spec = spec
        self.given = self.base = self.prior = prior
        self.network: Network | None = None
        self.predictor: Predictor | None = None
        self.pretraining: Checkpoint[SearchState] | None = None
        self.request: Request | None = None
        self.checkpoint: Checkpoint | None = None
        self._posterior: Deferred = None
        self.settled = self.awaits_backup = False
        self.lent: tuple[Tabular, str] | None = None
        self.cache = Cache()

    def respecify(self, **changes: Any) -> None:
        self.spec = dataclasses.replace(self.spec, **changes)

    def commit(self, checkpoint: Checkpoint | None, posterior: Deferred) -> None:
        """Replaces both in one operation, which Ctrl-C cannot cut in two. A function is called only when needed."""
        vars(self).update(checkpoint=checkpoint, _posterior=posterior)

    def drop_posterior(self) -> None:
        self.commit(None, None)

    @property
    def posterior(self) -> Posterior | None:
        if callable(self._posterior):
            self._posterior = self._posterior()
        return self._posterior

    @contextlib.contextmanager
    def all_or_nothing(self) -> Iterator[None]:
        """Undoes all changes if planning a fit fails, so that an earlier posterior stays right."""
        parts = [self, *([self.predictor, self.predictor.encoder, *self.predictor.heads] if self.predictor else [])]
        before = [dict(vars(part)) for part in parts]
        try:
            yield
        except BaseException:
            for part, attributes in zip(parts, before, strict=True):
                vars(part).update(attributes)
            raise

    @property
    def built(self) -> Predictor:
        if self.predictor is None:
            raise ValueError("The model has seen no data yet. Call `fit` first.")
        return self.predictor

    @property
    def trained_weights(self) -> np.ndarray | None:
        """Those of the trained network that the posterior lies around, if it does."""
        if self.spec.is_trained:
            return self.built.network.current_weights()
        return self.base.gaussians()[0].arrays()[0].astype(self.built.dtype) if self.base.is_centred else None

    def predictive(self, eager: bool) -> Predictive:
        self.cache.predictive = self.cache.predictive or Predictive(self.built, eager)
        return self.cache.predictive

    def fitted(self, eager: bool) -> Fitted:
        if (posterior := self.posterior) is None:
            raise ValueError(
                "The model has no posterior draws yet. Call `fit(x, y)` first, or look at the prior with "
                'predict_draws(x, source="prior").'
            )
        return Fitted(self.predictive(eager), posterior, self.base)

    def start_over(self, is_trained: bool) -> None:
        """Forgets all that was learned or copied from the network, which may have been trained since."""
        preprocess = self.spec.preprocess if self.lent is None else self.lent[0]
        spec = dataclasses.replace(self.spec, preprocess=preprocess, is_trained=is_trained, parameters=())
        vars(self).update(vars(ModelState(spec, self.given)), request=self.request)

    def attach_network(self) -> Network:
        if self.network is None:
            network = Network(self.spec.net, self.spec.random)
            if not network.size:
                raise ValueError("The network has no trainable weights to make random. Unfreeze a layer.")
            if self.spec.layers_prior and parts.of(network):
                self.given = parts.gather(network)
            self._take_fixed_state(network)
            self.base = self.prior = self.given.tied_to(network)
            records.write_network(self.prior.record, network)
            self.network = network
        return self.network

    def _take_fixed_state(self, network: Network) -> None:
        network.copy_fixed_state()
        compatibility.check_network(self.given, network)
        compatibility.adopt_statistics(self.given, network)

    def _scaled(self, spec: ModelSpec, schema: Schema, table: Table, like: Schema | None) -> Schema:
        """A learned prior brings its own scaling of the inputs. The default one is for inputs of unit size."""
        if self.given.is_informative:
            like = self.given.record.inputs
        elif spec.is_trained or not self.given.expects_unit_inputs or carrying.carriers_of(spec.net):
            like = None
        elif like is None or not like.scale:
            return standardising.schema_for(spec.encoder(schema), spec.net, table)
        return schema if like is None else dataclasses.replace(schema, shift=like.shift, scale=like.scale)

    def build(self, table: Table, like: Schema | None = None) -> Predictor:
        """The predictor, made from the first data that the model sees. It may scale its inputs `like` another."""
        if self.network is not None and self.network.fixed and not self.settled:
            self._take_fixed_state(self.network)  # Before any row goes through a frozen backbone.
        if self.predictor is not None:
            return self.predictor
        given, passed, present = self.given, self.spec.preprocess, table.columns if table.kind == "named" else {}
        inputs = compatibility.choose_columns(given, self.spec.inputs, present) if present else self.spec.inputs
        preprocess = compatibility.choose_preprocess(given, passed, present)
        preprocess = preprocess._like(preprocess) if type(preprocess) is Tabular else preprocess
        spec = dataclasses.replace(self.spec, inputs=inputs, preprocess=preprocess)
        compatibility.check_inputs(given, schema := spec.schema_for(table))
        schema = self._scaled(spec, schema, table, like)
        predictor = spec.build(schema, spec.encoder(schema).features(table.take(slice(2))), self.attach_network())
        predictor.encoder.adapted_as, record = adaptation(preprocess), self.given.record
        if self.given.is_informative:
            for head, described, target in zip(predictor.heads, record.outputs, record.targets, strict=False):
                head.names, head.target = described.get("names"), self._target(head.target, target)
        for head in predictor.heads:
            head.check()
        self.lent = (passed, adaptation(passed)) if type(passed) is Tabular else None
        self.predictor = predictor
        self.respecify(preprocess=preprocess)
        self.write_record()
        return predictor

    def _target(self, given: TargetMap | None, stored: TargetMap | None) -> TargetMap | None:
        if stored is None:
            return given
        if (stored.log != (self.spec.target == "log") and not stored.link) or (given and not given.close_to(stored)):
            raise ValueError(
                f"The prior was learned with the target map {stored}, and the model has target={self.spec.target!r}. "
                f"Pass target={'log' if stored.log else 'standardize'!r}, which takes the prior's map."
            )
        return stored

    def follow_preprocess(self) -> None:
        """Before a `fit`, deals with a `preprocess` that has been adapted or trained since the last."""
        if self.lent is not None and (now := adaptation(self.lent[0])) != self.lent[1]:
            self.lent = self.lent[0], now
            checks.warn(
                "The Tabular has been adapted again, and the model goes on with the copy that it took before. To use "
                "the new statistics, make a new BayesianModel."
            )
        if (encoder := self.built.encoder).has_changed():
            self.drop_posterior()
            self.cache, encoder.adapted_as = Cache(), None
            if self.prior.is_informative:
                checks.warn(
                    "`preprocess` has been adapted or trained since the prior was learned, so the prior's knowledge "
                    "may not hold. Learn it again with PretrainPrior."
                )

    def check_cache(self) -> None:
        if (network := fingerprint.of_network(self.built)) is None or network != self.cache.network:
            self.cache = Cache(network)

    def refuse_stale(self) -> None:
        if self.predictor is not None:
            self.predictor.encoder.refuse_change()

    def set_loss(self, loss: Losses) -> None:
        if self.predictor is not None:
            heads = self.predictor.heads
            pairs = zip(heads, self.predictor.losses(loss), strict=True)
            fresh = [dataclasses.replace(head, likelihood=likelihood) for head, likelihood in pairs]
            for head in fresh:
                head.check()
            if any(not _is_alike(old.likelihood, new.likelihood) for old, new in zip(heads, fresh, strict=True)):
                self.cache = Cache()
            is_begun = self.posterior is not None or self.checkpoint is not None
            if is_begun and not all(map(self._keeps_draws, range(len(heads)), heads, fresh)):
                checks.warn("The likelihood changed, so the posterior is dropped. Fit again.")
                self.drop_posterior()
            for head, new in zip(heads, fresh, strict=True):
                head.likelihood = new.likelihood
            self.write_record()
        self.respecify(loss=loss)

    def _keeps_draws(self, number: int, before: Head, head: Head) -> bool:
        """Whether the draws still predict rightly under a head's new likelihood. Only `fit` says if they continue."""
        assert self.request is not None
        old, new = before.likelihood, head.likelihood
        if isinstance(old, FromLoss) and isinstance(new, FromLoss) or _is_alike(old, new):
            return True  # A loss plays no part in a prediction.
        saved = self.request.fingerprint.get(f"{head.prefix}likelihood")
        now = saved and fingerprint.of_likelihood(head, self.request.labels[number])
        if isinstance(old, catalogue.Missing) and head.takes_place_of(before):
            if now and now != saved:
                checks.warn(
                    f"{new} is not the code that the draws were fitted with, or TensorFlow has changed since. They are "
                    "kept. If the code has changed, fit again."
                )
            return True
        return now == saved if now else old is new

    def set_parameters(self, parameters: list[Parameter]) -> None:
        """Other parameters give a draw another meaning, so the posterior goes."""
        if parameters != self.built.parameters:
            self.respecify(parameters=parameters)
            self.drop_posterior()
            self.built.parameters, self.cache = parameters, Cache(self.cache.network, learned=self.cache.learned)

    def learn_groups(self, table: Table) -> None:
        """From the rows that will be fitted. Other levels give a draw another meaning, so the posterior goes."""
        # One row says something of its group only if the size of its noise is known.
        may_be_single = all(head.likelihood.columns and not head.unknowns for head in self.built.heads)
        table = self.built.encoder.schema.align(table) if self.spec.groupings else table
        groupings = [grouping.learned(table, may_be_single) for grouping in self.spec.groupings]
        if groupings != list(self.spec.groupings):
            self.respecify(groupings=groupings)
            self.drop_posterior()
            self.built.encoder.groupings, self.cache = groupings, Cache(self.cache.network, learned=self.cache.learned)

    def settle(self, table: Table) -> None:
        """Fixes the network's non-trainable state for good, before anything is learned."""
        if self.settled:
            return
        network, encoder = self.built.network, self.built.encoder
        self._take_fixed_state(network)
        rng, table = randomness.generator(self.spec.seed, "calibration"), table.counted()
        sample = table.take(rng.permutation(len(table))[:_STATISTICS_ROWS])
        if network.untrained_statistics() and not self.spec.is_trained:
            features = tf.nest.map_structure(tf.constant, encoder.features(sample, cached=False))
            network.estimate_statistics(self.base.sample(rng, _STATISTICS_DRAWS), features)
        if self.base.record.ranges is None:
            self.base.record.ranges = units.ranges(encoder.raw(sample))

    def digest(self) -> str:
        """A hash of what compiled code and further terms take as given, besides the prior and their rows."""
        heads = [{**head.describe(), "noise_unit": None} for head in self.predictor.heads] if self.predictor else []
        fixed = self.network and self.network.fixed_state()
        unknowns = *map(vars, self.spec.parameters), *map(dataclasses.asdict, self.spec.groupings)
        return randomness.digest(self.spec.seed, heads, fixed, *unknowns)

    def check_units(self, table: Table) -> None:
        units.check(self.given, self.built.encoder, table.counted())

    def write_record(self) -> None:
        records.write(self.prior.record, self.built)


def _is_alike(old: Likelihood, new: Likelihood) -> bool:
    return not catalogue.has_code(new) and catalogue.describe(old) == catalogue.describe(new)
