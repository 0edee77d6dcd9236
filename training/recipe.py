"""How a network is fitted: the defaults, and the article's settings."""

from dataclasses import dataclass, field, replace
from typing import Literal

from slatewise.model.sizes import Sizes
from slatewise.settings import Settings
from training import processes


@dataclass(frozen=True)
class Recipe:
    sizes: Sizes = field(default_factory=Sizes)
    epochs: int | None = None  # None: until validation stops improving
    learning_rate: float = 2e-3  # of the embeddings and the linear path, which overfit at a higher one
    layer_speed: float = 2.5  # the layers learn at this many times that rate
    batch_rows: int | None = None  # None: grows with the data
    decay: float = 0.5  # of the dense weights; a log that takes more steps an epoch gets less
    table_decay: float = 3.0  # how many times a rare embedding shrinks by a factor of e in an epoch
    few_clicks: float = 100  # past this many, an embedding's decay falls with their square root
    averaging: float = 1.0  # the weights are averaged over about this many epochs
    unordered: float = 0.15  # the share of lists whose incoming order is hidden
    new_items: float = 0.1  # the share of items that pass for never shown
    denoiser: Literal["dcf", "tce", "none"] = "dcf"
    strength: float = 0.0
    bf16: bool = False
    seed: int = 0


PRESETS = {
    "default": Recipe(),
    "paper": Recipe(
        Sizes(16, (1024, 512, 128), residual=False),
        learning_rate=1e-4,
        layer_speed=1,
        batch_rows=3000,
        decay=0,
        table_decay=0,
        averaging=0,
    ),
}


def recipe_for(settings: Settings, seed: int) -> Recipe:
    preset, precision = PRESETS[settings.preset], settings.training_precision
    return replace(
        preset,
        epochs=settings.epochs or preset.epochs,
        denoiser=settings.denoiser,
        strength=settings.denoise_strength or 0.0,
        bf16=precision == "bf16" or (precision == "auto" and processes.has_bf16()),
        seed=seed,
    )
