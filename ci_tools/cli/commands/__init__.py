"""One module for each command. Each imports its feature on use, which keeps --help quick."""
