"""NumPyro's NUTS on a network with one hidden layer, under the library's default prior or with its scales held at 1."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro import distributions, infer


def _normal(name: str, *shape: int) -> jax.Array:
    return numpyro.sample(name, distributions.Normal().expand(shape).to_event())


def _model(x: jax.Array, units: int, learned: bool, y: jax.Array | None = None) -> None:
    layers, inputs = jnp.ones(2), jnp.zeros(x.shape[1])
    if learned:
        layers, inputs = jnp.exp(_normal("layers", 2)), _normal("inputs", x.shape[1])
    by_input = jnp.exp(inputs - inputs.mean())[:, None]
    first = layers[0] * by_input * np.sqrt(2 / x.shape[1]) * _normal("first", x.shape[1], units)
    hidden = jax.nn.relu(x @ first + 0.5 * _normal("first bias", units))
    mean = hidden @ (layers[1] * np.sqrt(2 / units) * _normal("last", units)) + 2 * _normal("last bias")
    noise = numpyro.deterministic("noise", 0.5 * jnp.exp(_normal("log noise")))
    numpyro.sample("y", distributions.Normal(numpyro.deterministic("mean", mean), noise), obs=y)


def nuts(
    x: np.ndarray, y: np.ndarray, x_test: np.ndarray, units: int, learned: bool, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Means `(draws, rows)` and noises `(draws, 1)` from one chain of 500 + 500 trajectories, with NUTS' defaults."""
    jax.clear_caches()  # Compilation counts.
    mcmc = infer.MCMC(infer.NUTS(_model), num_warmup=500, num_samples=500, progress_bar=False)
    mcmc.run(jax.random.key(seed), jnp.asarray(x), units, learned, jnp.asarray((y - y.mean()) / y.std()))
    free = {name: own for name, own in mcmc.get_samples().items() if name not in ("mean", "noise")}
    predictive = infer.Predictive(_model, free, return_sites=["mean", "noise"])
    found = predictive(jax.random.key(0), jnp.asarray(x_test), units, learned)
    return y.mean() + y.std() * np.asarray(found["mean"]), y.std() * np.asarray(found["noise"])[:, None]
