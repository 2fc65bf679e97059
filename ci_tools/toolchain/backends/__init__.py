"""What differs between CPUs and each kind of GPU, and how devices are found and leased."""
