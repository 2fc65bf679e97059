"""Makes `python -m ci_tools` the same as `iree-ci`."""

from ci_tools.cli.main import main

main()
