import os
import subprocess
from pathlib import Path

import pytest


def kaldi(program, *words):
    """Run one of Kaldi's programs and return its standard output, or skip the test if there are none."""
    if not os.environ.get("KALDI_BIN"):
        pytest.skip("KALDI_BIN does not name the folder of Kaldi's programs")
    return subprocess.check_output([Path(os.environ["KALDI_BIN"], program), *words], text=True)
