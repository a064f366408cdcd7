from collections import Counter
from pathlib import Path

MAX_MODULES_PER_DIRECTORY = 20


def test_no_directory_exceeds_the_module_limit():
    root = Path(__file__).parents[1]
    modules = [path for name in ("src", "tests", "benchmarks") for path in (root / name).rglob("*.py")]
    module_counts = Counter(path.parent for path in modules if path.name != "__init__.py")
    assert module_counts
    assert {path: count for path, count in module_counts.items() if count > MAX_MODULES_PER_DIRECTORY} == {}
