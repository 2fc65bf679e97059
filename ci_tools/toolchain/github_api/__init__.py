"""GitHub's REST API: pull requests, comments, checks, workflow runs and their artifacts."""
