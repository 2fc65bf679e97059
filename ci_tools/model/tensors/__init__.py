"""Reads, writes and compares tensors."""
