"""The rules that steer a ranking, a stage to a file: `hide`, then `boost`, `limit` and `pin`."""
