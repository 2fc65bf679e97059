"""What runs in the user's own Python environment. It imports nothing else of ours."""
