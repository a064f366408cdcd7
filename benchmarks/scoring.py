"""How long scoring a detection file takes, start-up included.

Usage: python benchmarks/scoring.py {wider,fddb} DATA DETECTIONS
"""

import sys

from processes import measure_command

name, data, detections = sys.argv[1:]
seconds, peak_megabytes = measure_command("facespot", "evaluate", name, data, "--detections", detections)
print(f"{name}: {seconds:.1f} s, {peak_megabytes:.0f} MB")
