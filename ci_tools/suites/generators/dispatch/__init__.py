"""Single dispatches, with their programs, seeded inputs, references and error bounds."""
