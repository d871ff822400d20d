"""The priors that the paper compares with."""

import numpy as np
import scipy.linalg
import scipy.optimize
import scipy.spatial
import scipy.special

from benchmarks.baselines import training
from benchmarks.baselines.training import Sizes
from tfp_banana.gaussian.distribution import of_path
from tfp_banana.priors import LowRank


def kronecker_spectrum(inputs: np.ndarray, curvature: np.ndarray) -> np.ndarray:
    """The eigenvalues of a Dense layer's Kronecker-factored Gauss-Newton matrix, bias included.

    `curvature` is the mean over rows of that matrix with respect to the layer's outputs.
    """
    design = np.c_[inputs, np.ones(len(inputs))]
    return np.maximum(np.outer(np.linalg.eigvalsh(design.T @ design), np.linalg.eigvalsh(curvature)).ravel(), 0)


def evidence_step(spectrum: np.ndarray, weights: np.ndarray, precision: float) -> tuple[float, float]:
    """MacKay's fixed-point step on the Laplace evidence: the new precision, and the number of determined weights."""
    determined = float(np.sum(spectrum / (spectrum + precision)))
    return float(np.clip(determined / (weights @ weights + 1e-12), 1e-3, 1e4)), determined


def laplace(sizes: Sizes, rows: dict[str, np.ndarray], seed: int, start: float, rounds: int, steps: int) -> LowRank:
    """Empirical Bayes as in "Laplace Redux": a precision for each layer, from alternating the mode and the evidence."""
    x, y, blocks = rows["features"].astype(np.float64), rows["y"], training.blocks(sizes)
    layers = [sum(blocks[:2]), sum(blocks[2:])]
    precisions, variance = [start, start], 0.1 if y.ndim == 2 else 1.0
    for _ in range(rounds):
        decay = np.repeat(precisions, layers) * variance / len(x)
        (weights,) = next(training.train(sizes, rows, seed, [steps], decay=decay)).astype(np.float64)
        first, first_bias, second, second_bias = np.split(weights, np.cumsum(blocks)[:-1])
        second, hidden = second.reshape(sizes[1:]), np.maximum(x @ first.reshape(sizes[:2]) + first_bias, 0)
        outputs = hidden @ second + second_bias
        if y.ndim == 2:
            outer = np.broadcast_to(np.eye(sizes[2]) / variance, (len(x), sizes[2], sizes[2]))
        else:
            p = scipy.special.expit(outputs) if sizes[2] == 1 else scipy.special.softmax(outputs, 1)
            outer = p[:, :, None] * (np.eye(sizes[2]) - p[:, None])
        back = (hidden > 0)[:, :, None] * second
        inner = np.einsum("nhi,nij,ngj->hg", back, outer, back, optimize=True) / len(x)
        spectra = kronecker_spectrum(x, inner), kronecker_spectrum(hidden, outer.mean(0))
        found = zip(spectra, np.split(weights, layers[:1]), precisions, strict=True)
        precisions, determined = zip(*(evidence_step(*layer) for layer in found), strict=True)
        if y.ndim == 2:
            variance = np.sum((outputs - y) ** 2) / max(y.size - sum(determined), 1)
    return LowRank(np.zeros(sum(layers)), np.repeat(precisions, layers) ** -0.5)


def network_kernel(x: np.ndarray, hidden: int, scales: np.ndarray) -> np.ndarray:
    """The exact covariance over the rows `x` of one output, when the four blocks are centred with these scales."""
    inner = scales[0] ** 2 * x @ x.T + scales[1] ** 2
    lengths = np.sqrt(np.outer(np.diag(inner), np.diag(inner)))
    angle = np.arccos(np.clip(inner / lengths, -1, 1))
    return (
        hidden * scales[2] ** 2 * lengths * (np.sin(angle) + (np.pi - angle) * np.cos(angle)) / (2 * np.pi)
        + scales[3] ** 2
    )


def matching_scales(x: np.ndarray, hidden: int, kernel: np.ndarray) -> np.ndarray:
    """The scales whose covariance is nearest to `kernel`, in the 2-Wasserstein distance between Gaussians.

    A ReLU passes scale from one layer to the next, so the first kernel's is held at sqrt(2 / inputs).
    """
    root = np.real(scipy.linalg.sqrtm(kernel))

    def scales(logs: np.ndarray) -> np.ndarray:
        return np.array([np.sqrt(2 / x.shape[1]), *np.exp(logs)])

    def distance(logs: np.ndarray) -> float:
        own = network_kernel(x, hidden, scales(logs))
        return np.trace(own + kernel) - 2 * np.sqrt(np.maximum(np.linalg.eigvalsh(root @ own @ root), 0)).sum()

    return scales(scipy.optimize.minimize(distance, [-1, -1, -1], method="Nelder-Mead", bounds=[(-4, 4)] * 3).x)


def gp_matched(sizes: Sizes, unlabeled: np.ndarray, seed: int, amplitude: float, length: float) -> LowRank:
    """After "All You Need is a Good Functional Prior for Bayesian Deep Learning", for a GP with an RBF kernel.

    `length` is in median distances between rows. Their critic is replaced by a distance in closed form.
    """
    x = unlabeled[np.random.default_rng(seed).permutation(len(unlabeled))[:64]].astype(np.float64)
    distances = scipy.spatial.distance.pdist(x)
    scaled = scipy.spatial.distance.squareform(distances) / (length * np.median(distances))
    kernel = amplitude**2 * (np.exp(-(scaled**2) / 2) + 1e-6 * np.eye(len(x)))
    scales = np.repeat(matching_scales(x, sizes[1], kernel), training.blocks(sizes))
    return LowRank(np.zeros(len(scales)), scales)


def around_checkpoint(path: np.ndarray, inflation: float, floor: float) -> LowRank:
    """ "Pre-Train Your Loss": SWAG of the iterates `path`, its covariance times `inflation`, plus `floor` · I."""
    sigma, factor = of_path(path.var(0), path - path.mean(0))
    return LowRank.from_covariance(path.mean(0), np.sqrt(inflation * sigma**2 + floor), np.sqrt(inflation) * factor)
