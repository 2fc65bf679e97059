"""The terminal, each report format, and the results folder that holds the reports."""
