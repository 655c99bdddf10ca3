"""A plan or a past run as an HTML page."""
