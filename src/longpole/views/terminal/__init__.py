"""Runs, plans and reports as text."""
