"""What a report tells, as plain data. A run that stopped early leaves the later parts empty."""

from dataclasses import dataclass, field

from feature_repo.items.counts import CappedUser
from slatewise.features.arrays import Factor
from slatewise.features.schema import Curve
from training.accuracy import Metrics
from training.gate import Verdict
from training.lift import Lift
from training.validation import Validation


@dataclass(frozen=True)
class Epoch:
    training_loss: float
    validation_loss: float


@dataclass(frozen=True)
class Denoising:
    """`trials` gives the validation loss of each strength tried: on `confirmed` clicks, or on all."""

    method: str
    strength: float
    clicks: int
    dropped: int
    flipped: int
    trials: dict[float, float] = field(default_factory=dict)
    confirmed: bool = False


@dataclass(frozen=True)
class Rate:
    """The predicted and the actual click rate of a group of displayed items."""

    predicted: float
    actual: float


@dataclass(frozen=True)
class Position:
    """`bias` is the predicted clicks there, as a share of those the same items would get in the top slot."""

    position: int
    bias: float
    rate: Rate


@dataclass(frozen=True)
class Backtest:
    """The candidate's predictions on the held-out slice, cut in several ways."""

    calibration: list[Rate]
    positions: list[Position]
    segments: dict[str, Metrics]


@dataclass(frozen=True)
class PastClick:
    """`shown` is the click and its display context, as (position, item). `weight` is IMM's."""

    item_id: str
    shown: list[tuple[int, str]]
    weight: float


@dataclass(frozen=True)
class Example:
    """How IMM weighed a user's clicks to score one item. A report outlives `forget`, so it names no user."""

    item_id: str
    score: float
    history: int
    clicks: list[PastClick]


@dataclass
class RunReport:
    """`outcome` is one line, such as "Model 7 was promoted". `metrics` has the candidate's first."""

    started: int
    outcome: str
    validation: Validation
    verdict: Verdict | None = None
    facts: dict[str, str | int] = field(default_factory=dict)
    metrics: dict[str, Metrics] = field(default_factory=dict)
    goals: dict[str, Metrics] = field(default_factory=dict)
    objective: dict[str, float] = field(default_factory=dict)
    lift: dict[str, Lift] = field(default_factory=dict)
    curves: dict[str, Curve] = field(default_factory=dict)
    factors: dict[Factor, float] = field(default_factory=dict)  # how far each moves a score, as a share of it
    epochs: list[Epoch] = field(default_factory=list)
    fields_used: list[str] = field(default_factory=list)
    fields_left_out: dict[str, str] = field(default_factory=dict)
    denoising: Denoising | None = None
    backtest: Backtest | None = None
    examples: list[Example] = field(default_factory=list)
    capped_users: list[CappedUser] = field(default_factory=list)
