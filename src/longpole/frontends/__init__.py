"""A pipeline file, Python nodes or a recorded workflow in; a program out."""
