"""Finds the items of the catalogue that are worth scoring. Start at `retriever.py`."""
