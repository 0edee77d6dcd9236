"""Each block of features has `names(schema)` and a compiled `fill(lists, history, items, out)`."""
