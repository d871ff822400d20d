"""Warns of a learned prior that has missed its knowledge, or has met it in a useless way."""

import numpy as np

from tfp_banana.exceptions import KnowledgeWarning
from tfp_banana.inference.pretraining.search import Settings
from tfp_banana.inference.terms.guards import COLLAPSED
from tfp_banana.network.network import Network
from tfp_banana.priors import Prior
from tfp_banana.support import checks

_FROZEN, _INFLATED = 0.35, 1.3  # In standard deviations of the base.


def warn(prior: Prior, base: Prior, network: Network, settings: Settings) -> None:
    report = prior._record.report or {}
    if settings.components and settings.beta is None:
        _warn_of_freezing(prior, base, network)
    missed = [entry for entry in report["knowledge"] if not entry["met"]]
    if missed and settings.beta is None:
        listed = "; ".join(
            f"{e['name']} is at {e['violation']:.3g} against {e['tolerance']:.3g} ({e['unit']})" for e in missed
        )
        together = " Check that the pieces do not contradict each other." if len(report["knowledge"]) > 1 else ""
        checks.warn(
            f"The prior missed its tolerance: {listed}.{together} Raise `steps` or `rank`, loosen the "
            "tolerance, or hold the knowledge in the posterior with Enforce.",
            KnowledgeWarning,
        )
    if report["spread"] < COLLAPSED:
        checks.warn(
            f"The prior has collapsed to near-constant functions: they vary {report['spread']:.2g} times as "
            "much as the base prior's, so a low violation proves nothing. Make the penalty scale-free "
            "(divide it by the output's spread), or loosen the tolerance.",
            KnowledgeWarning,
        )


def _warn_of_freezing(prior: Prior, base: Prior, network: Network) -> None:
    """A single point can cheat a ratio, by holding a layer at values that inflate its denominator."""
    ends, centre, scale = np.cumsum(network.sizes)[:-1], *base._arrays()[:2]
    for part in prior._gaussians():
        spread, shift = np.asarray(part.distribution.stddev()) / scale, np.abs(part._arrays()[0] - centre) / scale
        for block, spreads, shifts in zip(network.blocks, np.split(spread, ends), np.split(shift, ends), strict=True):
            if len(block.shape) > 1 and np.median(spreads) < _FROZEN and np.sqrt(np.mean(shifts**2)) > _INFLATED:
                checks.warn(
                    f"A component of the prior has frozen the layer {block.layer.name!r} at arbitrary values, so "
                    "labels can change little. Leave `components` out, or loosen the tolerance.",
                    KnowledgeWarning,
                )
                return
