"""From random programs to one small reproducer for each cause of failure."""
