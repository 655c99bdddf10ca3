"""Results that machines share.

One object for each key holds its latest few *entries*. An entry is a result with all that it needs, but for
large files, which are objects of their own named by their digests. So most hits take one request.

A hit is copied into the local cache, and from there is restored like any other.
"""
