"""What a fit does to the average of its draws, so that it is as sure as it should be. It is plain data."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Correction:
    """That of one head. The default changes nothing.

    Attributes:
        power: Multiplies the logits of a classifier's average.
        smoothing: The share of the variance between a regression's draws that is moved into their noise, which keeps
            the mean and the variance of a label. Where the noise is small, a few hundred draws leave gaps that labels
            fall into.
    """

    power: float = 1.0
    smoothing: float = 0.0
