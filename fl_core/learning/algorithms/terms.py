"""What an algorithm can add to local training. These are plain values, so that they can travel to a worker."""

from dataclasses import dataclass, field

from fl_core.base.arrays import Floats


@dataclass(frozen=True)
class Proximal:
    """Adds μ/2 · ‖w − w₀‖² to the loss, where w₀ is the round's global model. It reads no record."""

    mu: float


@dataclass(frozen=True)
class Correction:
    """Adds a vector, with a value for each parameter, to every gradient. It reads no record."""

    vector: Floats = field(repr=False)


@dataclass(frozen=True)
class Contrastive:
    """Draws each record's representation towards the global model's, and away from that of `previous` weights."""

    mu: float
    temperature: float
    previous: Floats = field(repr=False)


Term = Proximal | Correction | Contrastive
