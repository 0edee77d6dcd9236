"""The network, its bundle on disk, and the predictor that binds it to the catalogue."""
