import signal
from functools import partial
from multiprocessing import active_children

import pytest
from torch.multiprocessing import start_processes

from facespot.errors import DataError, TrainingError
from facespot.experiments.runs import ExperimentRuns
from facespot.experiments.workers import run_job_sequences


def raise_data_error(_):
    raise DataError("no faces")


def raise_signal(signal_number, _):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.raise_signal(signal_number)


def wait_for_signal(_):
    signal.pause()


@pytest.mark.parametrize(
    ("job", "error", "message"),
    [
        (raise_data_error, DataError, "no faces"),
        (partial(raise_signal, signal.SIGINT), KeyboardInterrupt, None),
        (partial(raise_signal, signal.SIGKILL), TrainingError, "SIGKILL"),
    ],
)
@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_failed_worker_stops_the_other_and_reports_the_cause(tmp_path, monkeypatch, job, error, message):
    # A forked worker starts at once, where a spawned one imports PyTorch again.
    monkeypatch.setattr("facespot.experiments.workers.spawn", partial(start_processes, start_method="fork"))
    previous_children = set(active_children())
    with pytest.raises(error, match=message):
        run_job_sequences([[wait_for_signal], [job]], ExperimentRuns(tmp_path), parallel=True)
    assert set(active_children()) <= previous_children
