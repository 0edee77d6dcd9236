"""Each block of features has `names(schema)` and `fill(lists, history, items, out)` for Numba."""
