"""`python -m noisegrad.cli`, for environments whose scripts are not on the path."""

import sys

from noisegrad.cli import main

sys.exit(main())
