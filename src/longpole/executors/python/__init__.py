"""Runs a function on a thread, on an event loop or in a worker process."""
