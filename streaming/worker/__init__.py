"""The `stream` role: the Faust worker and its upkeep."""
