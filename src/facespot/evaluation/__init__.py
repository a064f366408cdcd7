"""The standard face detection benchmarks, for any detector. Needs the `eval` extra."""

from facespot.evaluation.benchmark import Benchmark, Report
from facespot.evaluation.fddb import Fddb
from facespot.evaluation.labelled import Labelled
from facespot.evaluation.landmarks import Landmarks
from facespot.evaluation.mathias import Afw, Pascal
from facespot.evaluation.wider import Wider

__all__ = ["Afw", "Benchmark", "Fddb", "Labelled", "Landmarks", "Pascal", "Report", "Wider"]
