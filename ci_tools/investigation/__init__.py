"""Tools that work on top of runs: profiling, triage, bisection, accepting results."""
