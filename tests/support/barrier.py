import psutil

from tests.support import images
from tests.support.stack import make_unique, wait_until


class JobBarrier:
    """Blocks a job inside the fake screen until `release` is called."""

    def __init__(self, directory):
        self._directory = directory

    def submit_blocked_job(self, service):
        """Return the job and the worker process that is blocked on it."""
        job = service.submit_job(make_unique(images.make_fault_png("hold")))
        return job, self.wait_for_blocked_process()

    def wait_for_blocked_process(self):
        marker = wait_until(lambda: next(self._directory.glob("*.pid"), None))
        marker.unlink()
        return psutil.Process(int(marker.stem))

    def read_batch_sizes(self):
        return [int(line) for line in (self._directory / "batch_sizes").read_text().split()]

    def release(self):
        (self._directory / "released").touch()
