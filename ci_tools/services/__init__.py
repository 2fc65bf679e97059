"""The outside world: toolchain, hardware, tuning specs, stored files, GitHub."""
