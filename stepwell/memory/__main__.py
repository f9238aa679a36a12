"""The embedded memory service: `python -m stepwell.memory --socket PATH`."""

import argparse
import sys
from pathlib import Path

from stepwell.core.errors import StepwellError
from stepwell.core.settings import load_settings
from stepwell.memory.serve import serve_on_socket

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--socket", type=Path, required=True)
try:
    serve_on_socket(load_settings(), parser.parse_args().socket)
except StepwellError as error:
    sys.exit(str(error))
