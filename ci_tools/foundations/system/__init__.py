"""Processes, HTTP, files and locks."""
