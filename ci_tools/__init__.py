"""A CI toolkit for teams that build on the IREE compiler."""

__version__ = "0.1.0"
