"""Plans a workflow's jobs, and reports to its steps and to the pull request."""
