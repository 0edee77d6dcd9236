"""The `web` role: events over HTTP, the tracker and the console."""
