"""Code coverage: reads reports and a diff, and measures the change."""
