"""Runs a command as a process tree."""
