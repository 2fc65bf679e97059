"""Finds the build of IREE in which a case changed."""
