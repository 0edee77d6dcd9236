"""`make bench`: this tree beside release 0.1.0. `docs/speed.md` gives the method of each row."""
