"""`python -m linters.console` checks the console's types, lints and layout. With `--write` it fixes what it can."""

import subprocess
import sys
from pathlib import Path

from harness.tools import CHECKOUT, node_packages

programs = node_packages("linters", Path(__file__).parent) / "node_modules" / ".bin"
checks = [[str(programs / "biome"), "check", "--error-on-warnings", *sys.argv[1:]], [str(programs / "tsc")]]
sys.exit(max(subprocess.run(check, cwd=CHECKOUT / "gateway" / "console", check=False).returncode for check in checks))
