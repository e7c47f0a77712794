# SPDX-License-Identifier: GPL-2.0-or-later
"""Find the reports in which a guest's kernel says that it has a bug.

They are read from the serial console, which outlives a kernel that dies.
"""

import re
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

# From here on the console gets every level, whatever `dmesg -n` asks for: the
# stack of a hung task is mere information. It would slow the boot.
LOUD_CONSOLE = 'echo Y >/sys/module/printk/parameters/ignore_loglevel'

_HEADLINES = (
    r'WARNING: (CPU: \d|.*, CPU#\d)',  # WARN_ON, in its two forms
    r'WARNING: .*\b((un)?lock(s|ing)?|RCU usage|chain_key|contention)\b',
    r'INFO: trying to register non-static key',
    # Also KASAN, KCSAN, KFENCE, KMSAN, SLUB, soft lockups and atomic sleeps
    r'(watchdog: |\[ )?BUG[: ]',
    r'kernel BUG at ',
    r'UBSAN: ',
    r'Oops: ',
    r'[^:]+: [0-9a-f]{4} \[#\d+\]',  # an oops of before Linux 6.10
    r'Kernel panic - ',
    r'.*Watchdog detected hard LOCKUP',
    r'INFO: task .* blocked .*for more than ',
    r'(rcu: )?INFO: rcu\w* (self-)?detected (expedited )?stall',
    r'unregister_netdevice: waiting for ',
)
# The time and the caller come first, if the kernel is set to print them.
_HEADLINE = re.compile(
    rf'(?:\[[ \d.TC]+\])* ?((?:{"|".join(_HEADLINES)}).*)')
_CUT_HERE = '[ cut here ]'
_LINES_BEFORE = 2
_LINES_TO_THE_CUT = 10
_FIRST_LINES, _LAST_LINES = 300, 150
_QUIET_SECONDS = 0.3
_QUIET_TRIES = 10


@dataclass(frozen=True)
class KernelReport:
    guest: str
    headline: str
    """Such as "BUG: kernel NULL pointer dereference, address: 0"."""
    text: str
    """What led up to the headline, and all that the kernel said next."""

    @property
    def fatal(self) -> bool:
        return 'Kernel panic - ' in self.text

    def __str__(self) -> str:
        return f'the kernel of {self.guest} reported a bug:\n{self.text}'


def find_report(guest: str, lines: Sequence[str],
                start: int = 0) -> KernelReport | None:
    """Return the first report from line *start* on, with all that follows.

    Few kinds of report mark their end, and one bug often causes several.
    """
    for at in range(start, len(lines)):
        if found := _HEADLINE.match(lines[at]):
            break
    else:
        return None
    # WARN() puts its message between this mark and the headline.
    at = next((cut for cut in range(max(at - _LINES_TO_THE_CUT, 0), at)
               if _CUT_HERE in lines[cut]), at)
    shown = list(lines[max(at - _LINES_BEFORE, 0):])
    if (excess := len(shown) - _FIRST_LINES - _LAST_LINES) > 1:
        shown[_FIRST_LINES:-_LAST_LINES] = [f'[{excess} lines left out]']
    return KernelReport(guest, found[1], '\n'.join(shown))


class Console:
    """The file that a guest's serial port goes to, over all of its boots."""

    def __init__(self, guest: str, path: Path) -> None:
        self.told = 0
        """How many of the reports the user has had."""
        self._guest = guest
        self._path = path
        self._reports: list[KernelReport] = []
        self._searched = 0
        self._earlier: list[str] = []
        self._closed = False
        self._lock = threading.Lock()
        path.unlink(missing_ok=True)

    def reports(self) -> list[KernelReport]:
        with self._lock:
            if not self._closed and self._search(take=False):
                self._await_quiet()
                self._reports += filter(None, [self._search(take=True)])
            return list(self._reports)

    def close(self) -> None:
        """A later guest may take over the file."""
        self.reports()
        self._closed = True

    def _unsearched(self) -> bytes:
        try:
            with open(self._path, 'rb') as file:
                file.seek(self._searched)
                return file.read()
        except FileNotFoundError:  # until QEMU has started
            return b''

    def _search(self, take: bool) -> KernelReport | None:
        data = self._unsearched()
        data = data[:data.rfind(b'\n') + 1]
        lines = self._earlier + data.decode(errors='replace').splitlines()
        report = find_report(self._guest, lines, len(self._earlier))
        if take or not report:
            self._searched += len(data)
            self._earlier = [] if report else lines[-_LINES_TO_THE_CUT:]
        return report

    def _await_quiet(self) -> None:
        """The kernel may be in the middle of the report."""
        for _ in range(_QUIET_TRIES):
            size = self._path.stat().st_size
            time.sleep(_QUIET_SECONDS)
            if self._path.stat().st_size == size:
                break


class Watch:
    """Gives out each report that nobody had been told when it was made.

    So when commands overlap, one cannot take the blame from another.
    """

    def __init__(self, consoles: Sequence[Console]) -> None:
        self._consoles = consoles
        self._given = {console: console.told for console in consoles}

    def take(self) -> list[KernelReport]:
        new: list[KernelReport] = []
        for console in self._consoles:
            reports = console.reports()
            new += reports[self._given.get(console, 0):]
            self._given[console] = console.told = len(reports)
        return new
