"""Works out what a program should compute, without the compiler under test.

`evaluator.py` is the way in. To add an operation, write one function in its dialect's module under
`dialects/`.
"""
