"""Reuse of earlier work, from the cache or from the run that is being resumed."""
