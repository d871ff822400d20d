"""The benchmarks' baselines, on cases with a known answer."""

import numpy as np
import scipy.stats
import tensorflow as tf

from benchmarks import evidential


def test_the_evidential_loss_is_a_bayes_risk_plus_the_kl_of_wrong_evidence():
    outputs = np.array([[3.0, -1.0, 0.5]])
    concentration = 1 + np.logaddexp(0, outputs[0])
    errors = np.square(scipy.stats.dirichlet(concentration).rvs(200_000, 0) - [1, 0, 0]).sum(1)
    risk, weighted = (evidential.loss(tf.constant([0]), tf.constant(outputs, tf.float32), w)[0] for w in (0.0, 1.0))
    assert abs(risk - errors.mean()) < 4 * scipy.stats.sem(errors)
    kl = -scipy.stats.dirichlet([1, *concentration[1:]]).entropy() - np.log(2)  # The flat density is 2.
    np.testing.assert_allclose(weighted - risk, kl, rtol=1e-4)
