# SPDX-License-Identifier: GPL-2.0-or-later
"""Show the kernels' reports to the user, as they come."""

import threading

from ..errors import LabError
from ..reports import KernelReport, Watch
from .terminal import Terminal

_POLL_SECONDS = 0.2


class Reporter:
    """It works within a `with` block, which is one request."""

    def __init__(self, watch: Watch, terminal: Terminal) -> None:
        self.told: list[KernelReport] = []
        self._watch = watch
        self._terminal = terminal
        self._lock = threading.Lock()
        self._done = threading.Event()

    def __enter__(self) -> 'Reporter':
        self._tell()
        threading.Thread(target=self._follow, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._tell()
        with self._lock:
            self._done.set()

    def explain(self, error: LabError) -> None:
        """Show an error, but not the reports in it a second time."""
        self._tell()
        text = str(error)
        for report in self.told:
            text = text.replace(str(report), '')
        if text.strip():
            self._terminal.note(text)

    def _follow(self) -> None:
        while not self._done.wait(_POLL_SECONDS):
            self._tell()

    def _tell(self) -> None:
        with self._lock:
            # What nobody would read is left for the next request.
            if not (self._done.is_set() or self._terminal.gone.is_set()):
                for report in self._watch.take():
                    self.told.append(report)
                    self._terminal.note(str(report))
