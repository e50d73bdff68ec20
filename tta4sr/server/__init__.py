"""The HTTP server of `tta4sr serve`: its requests, its routes, and the processes that answer."""
