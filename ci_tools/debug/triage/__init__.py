"""From a failing case to a small reproducer and a bug report."""
