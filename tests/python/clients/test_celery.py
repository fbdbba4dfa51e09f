"""A Celery application with real worker processes, on classic queues and on quorum queues."""

import contextlib
import os
import signal
import subprocess
import sys
import time
import uuid

import pytest

import celery_tasks
from harness.cluster import wait_until

TIMEOUT_S = 30


class Worker:
    """A worker and its pool, in a process group of their own so that one signal ends them all."""

    def __init__(self, name, url, queue, queue_type, directory):
        self.name = name
        self.log_path = directory / f"{name}.log"
        with self.log_path.open("wb") as log:
            self.process = subprocess.Popen(
                [sys.executable, celery_tasks.__file__, name, url, queue, queue_type],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )

    def is_ready(self):
        assert self.process.poll() is None, f"{self.name} exited:\n{self.log_path.read_text()}"
        return f"{self.name} ready." in self.log_path.read_text()

    def kill(self):
        if self.process.returncode is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()


class Application:
    """A caller on the first node, and workers on the next ones."""

    def __init__(self, urls, queue_type, directory):
        self.urls = urls
        self.queue_type = queue_type
        self.directory = directory
        self.queue = f"celery-{uuid.uuid4().hex}"
        self.app = celery_tasks.make_app(urls[0], self.queue, queue_type)
        self.workers = []

    def live_workers(self):
        return {worker.name: worker for worker in self.workers if worker.process.poll() is None}

    def scale_to(self, count):
        while len(self.live_workers()) < count:
            number = len(self.workers) + 1
            url = self.urls[number % len(self.urls)]
            self.workers.append(Worker(f"worker{number}@test", url, self.queue, self.queue_type, self.directory))
            # One at a time: a starting worker waits for the others to answer its hello.
            wait_until(self.workers[-1].is_ready, f"{self.workers[-1].name} to be ready", 2 * TIMEOUT_S)

    def send(self, task, *args, **options):
        return self.app.tasks[task].apply_async(args, **options)

    def print_logs(self):
        for worker in self.workers:
            print(f"--- log of {worker.name}\n{worker.log_path.read_text()}")

    def close(self):
        for worker in self.workers:
            worker.kill()
        with self.app.connection_for_write() as connection:
            channel = connection.default_channel
            channel.queue_delete(self.queue)
            for exchange in (self.queue, f"{self.queue}.events", f"{self.queue}.pidbox", f"reply.{self.queue}.pidbox"):
                channel.exchange_delete(exchange)
        self.app.close()


@pytest.fixture(scope="module", params=["classic", "quorum"])
def shared_application(request, amqp_urls, tmp_path_factory):
    with contextlib.closing(Application(amqp_urls, request.param, tmp_path_factory.mktemp("celery"))) as application:
        yield application


@pytest.fixture
def application(shared_application):
    """The application with two workers. Their logs become the captured output of a test that fails."""
    try:
        shared_application.scale_to(2)
        yield shared_application
    finally:
        shared_application.print_logs()


def test_each_result_comes_back_to_its_own_call(application):
    calls = [application.send("add", number, 100) for number in range(20)]

    assert [call.get(TIMEOUT_S) for call in calls] == list(range(100, 120))


def test_an_exception_in_a_task_is_raised_in_the_caller(application):
    with pytest.raises(ZeroDivisionError):
        application.send("divide", 1, 0).get(TIMEOUT_S)


def test_a_task_is_retried_after_its_countdown_until_it_succeeds(application):
    sent_at = time.monotonic()

    assert application.send("flaky", 2, 1).get(TIMEOUT_S) == 2
    assert time.monotonic() - sent_at >= 1.9


def test_a_task_that_runs_out_of_retries_fails_with_its_last_error(application):
    with pytest.raises(ValueError, match="attempt 3 failed"):
        application.send("flaky", 10, 0).get(TIMEOUT_S)


def test_a_task_waits_for_its_countdown_while_later_ones_pass_it(application):
    sent_at = time.time()
    # 3 is 0b11, so with native delayed delivery the task waits in two queues, one after the other.
    delayed = application.send("report_arrival", countdown=3)
    prompt = application.send("report_arrival")

    arrival = delayed.get(TIMEOUT_S)

    assert prompt.get(TIMEOUT_S)["time"] < arrival["time"]
    assert arrival["time"] - sent_at >= 2.9
    if application.queue_type == "quorum":
        assert arrival["exchange"] == "celery_delayed_delivery", "the broker, not the worker, held the task"


def test_a_broadcast_reaches_the_workers_on_every_node(application):
    replies = application.app.control.ping(timeout=TIMEOUT_S, limit=2)

    assert {name for reply in replies for name in reply} == set(application.live_workers())


def test_another_worker_finishes_the_task_of_one_that_is_killed(application, tmp_path):
    marker = tmp_path / "first-worker"
    call = application.send("hang_the_first_time", str(marker))
    victim = wait_until(lambda: marker.exists() and marker.read_text(), "a worker to start the task")

    application.live_workers()[victim].kill()

    (survivor,) = application.live_workers()
    assert call.get(TIMEOUT_S) == {"worker": survivor, "redelivered": True}
