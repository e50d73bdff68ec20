"""Reads users' logs, in whatever format they come, as ordered events."""
