"""A cache that several machines share, in a folder or an object store. Nothing read from it is trusted."""
