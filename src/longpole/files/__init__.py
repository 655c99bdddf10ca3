"""Path patterns, the files that they name, and digests."""
