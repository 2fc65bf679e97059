"""Edits MLIR as the text that the toolchain under test printed.

No compiler is loaded into this process, and each release is answered in its own syntax. A wrong
edit costs nothing: the compiler refuses it, and the candidate is dropped.
"""
