"""The runner's side of `pausing.py`. A stage waits at each moment, so a fault lands exactly there."""

import threading
import time
from contextlib import suppress
from multiprocessing.connection import Listener

import psutil

from tests.support.deployment import is_alive

PATIENCE_SECONDS = 180


class Pause:
    def __init__(self, moment, lease, pid, answer):
        self.moment, self.lease, self.child = moment, lease, psutil.Process(pid)
        self.consumer = self.child.parent().parent()  # past the fork server
        self.queue, self._answer = self.consumer.cmdline()[-1], answer

    def release(self):
        answer, self._answer = self._answer, None
        if answer:
            with suppress(OSError):  # it has been killed
                answer()


class Pauses:
    def __init__(self, address):
        self.address, self.fencing = address, True
        self._listener = Listener(address, backlog=16)
        self._waiting, self._listening, self._changed = [], False, threading.Condition()
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._listener.close()

    def next(self, seconds):
        with self._changed:
            self._listening = True
            self._changed.wait_for(lambda: self._waiting, seconds)
            self._listening = False
            return self._waiting.pop(0) if self._waiting else None

    def pass_until(self, condition, what, chosen=lambda pause: True):
        """Meanwhile the chosen stages run on unharmed, and the others wait."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not condition():
            assert time.monotonic() < deadline, f"gave up waiting for {what}"
            with self._changed:
                for pause in [*filter(chosen, self._waiting)]:
                    self._waiting.remove(pause)
                    pause.release()
                self._changed.wait(0.2)

    def run_out(self, pause, seconds=float("inf")):
        """Let that one process go on until it ends, or for so long."""
        deadline = time.monotonic() + seconds
        pause.release()
        self.pass_until(
            lambda: not is_alive(pause.child) or time.monotonic() > deadline,
            f"the process of {pause.lease.stage} to end",
            lambda other: other.child == pause.child,
        )

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._hear, args=[self._listener.accept()], daemon=True).start()

    def _hear(self, connection):
        def answer():
            connection.send("go on" if self.fencing else "without fencing")

        # A killed stage closes its end, and one whose worker was killed has no grandparent.
        with connection, suppress(EOFError, OSError, psutil.Error, AttributeError, IndexError):
            while True:
                pause = Pause(*connection.recv(), answer)
                with self._changed:
                    # It holds the write lock, which the runner may need for what it is busy with.
                    if pause.moment == "committing" and (self._waiting or not self._listening):
                        pause.release()
                    else:
                        self._waiting.append(pause)
                        self._changed.notify()
