"""Programs, weights, inputs and references that are computed instead of stored."""
