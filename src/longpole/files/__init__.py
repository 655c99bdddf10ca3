"""Path patterns, and the files that they name."""
