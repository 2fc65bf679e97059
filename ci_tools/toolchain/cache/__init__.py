"""The cache that jobs share, and the downloads that fill it."""
