"""Sums of tokens' embeddings, for training and for the graphs. Either runtime takes several times as long."""

import numpy as np
from numba import njit

from slatewise.features.schema import Floats, Ints


@njit(cache=True)  # a request that let go of the interpreter might wait to get it back
def token_sums(table: Floats, tokens: Ints) -> Floats:
    """[T, D], [R, slots] -> [R, D]. Token 0 marks an empty slot."""
    sums = np.zeros((len(tokens), table.shape[1]), np.float32)
    add_rows(tokens, table, sums, False)
    return sums


@njit(cache=True, nogil=True)
def add_rows(tokens: Ints, table: Floats, rows: Floats, to_table: bool) -> None:
    """Add each token's line of the table to its row, or the other way round."""
    for row in range(len(tokens)):
        for slot in range(tokens.shape[1]):
            token = np.uint32(tokens[row, slot])
            if token > 0 and to_table:
                for column in range(table.shape[1]):
                    table[token, column] += rows[row, column]
            elif token > 0:
                for column in range(table.shape[1]):
                    rows[row, column] += table[token, column]
