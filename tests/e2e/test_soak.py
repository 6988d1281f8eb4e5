"""A few seconds of scripts/soak, so that it keeps working."""

import os
import subprocess
import sys

from harness import ROOT


def test_a_short_soak_ends_with_the_audit_equal_to_the_answers():
    output = subprocess.check_output(
        [sys.executable, ROOT / "tests/soak/soak.py", "--seconds", "5", "--seed", "2"],
        env=os.environ | {"PYTHONPATH": str(ROOT / "tests/e2e")},
        text=True,
    )
    assert output.count(" over gRPC)") == 3 and output.endswith("soak: passed\n")
