"""Explains failures: triage, bisect, repro and doctor."""
