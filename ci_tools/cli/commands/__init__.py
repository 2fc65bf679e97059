"""One thin module per command. Each imports what it needs on use, to keep --help quick."""
