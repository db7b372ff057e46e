"""Where the repository's folders and this environment's programs are."""

import sys
from pathlib import Path

SUPPORT = Path(__file__).resolve().parent.parent
ROOT = SUPPORT.parent.parent
EXAMPLES = ROOT / "examples"
FIXTURES = ROOT / "tests" / "fixtures"

BIN = Path(sys.executable).parent
FLIGHTREC = str(BIN / "flightrec")
