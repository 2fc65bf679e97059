"""`profile` and `tune`: find faster tile configurations, and write them as tuning specs."""
