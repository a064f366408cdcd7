"""Jobs over many files: detection, cropping and anonymizing, in parallel and resumable."""

from facespot.jobs.anonymize import anonymize_files
from facespot.jobs.crop import crop_files
from facespot.jobs.detect import detect_files
from facespot.jobs.results import FileResult, JobReport

__all__ = ["FileResult", "JobReport", "anonymize_files", "crop_files", "detect_files"]
