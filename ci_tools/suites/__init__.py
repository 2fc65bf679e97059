"""Reads every suite format into the same frozen cases."""
