"""Data sets made straight from lists, with no home."""

import numpy as np

from slatewise.clock import DAY, HOUR
from tests.slatewise.shop import T, collected
from training.cap import Cap
from training.dataset import Dataset
from training.outcomes import outcomes_of


def dataset_of(predictor, folder, *chunks):
    """Each chunk is a list of (state, slate, part)."""
    folder.mkdir(exist_ok=True)
    dataset = Dataset(predictor.bundle.schema, folder)
    for chunk in chunks:
        examples = collected(predictor, *((state, slate) for state, slate, _ in chunk))
        lists = [(f"u{at}", slate) for at, (_, slate, _) in enumerate(chunk)]
        outcomes = outcomes_of(dataset.schema, lists, examples.starts, HOUR, T + DAY, Cap())
        dataset.add(examples, outcomes, np.array([part for *_, part in chunk], np.int8))
    return dataset
