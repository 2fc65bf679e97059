"""A generated model with the architecture of SDXL's int8 UNet, and its NumPy reference."""
