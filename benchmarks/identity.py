"""The coverage of 1.0 by the speed-up interval of `identity`, at default call sizes, in separate processes.

    python benchmarks/identity.py [PROCESS_COUNT [OPTION...]]

The options are passed to `parefront run`.
"""

import json
import statistics
import subprocess
import sys
import tempfile

from common import check_target, exit_with_status

process_count = int(sys.argv[1]) if sys.argv[1:] else 10
speedups = []
with tempfile.TemporaryDirectory() as output_directory:
    command = [sys.executable, "-m", "parefront", "run", "distilbert/distilgpt2", "--recipe", "identity"]
    command += ["--samples", "1", "--out", output_directory, "--fresh", "--json", *sys.argv[2:]]
    for _ in range(process_count):
        stdout = subprocess.run(command, capture_output=True, check=True).stdout
        speedup = json.loads(stdout)["variants"][1]["metrics"]["speedup"]
        speedups.append(speedup)
        print("{value:.3f} ({low:.3f} to {high:.3f}), {n} rounds".format(**speedup), flush=True)
covered_count = sum(speedup["low"] <= 1 <= speedup["high"] for speedup in speedups)
half_width = statistics.median(speedup["high"] / speedup["value"] - 1 for speedup in speedups)
measurement = f"{covered_count} of {process_count}, with a median half-width of {half_width:.1%}"
check_target("1.0 is inside the interval 9 times in 10", measurement, covered_count >= 0.9 * process_count)
exit_with_status()
