"""`python -m harness TOOL...` prints the path of each tool, installing those that are missing."""

import sys

from harness.tools import MissingTool, tool

missing = []
for name in sys.argv[1:]:
    try:
        print(tool(name))
    except MissingTool as error:
        missing.append(str(error))
sys.exit("\n".join(missing) or None)
