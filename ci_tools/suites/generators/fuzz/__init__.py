"""Seeded random programs with no undefined behaviour, for `iree-ci fuzz`."""
