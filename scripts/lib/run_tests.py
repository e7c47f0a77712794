# SPDX-License-Identifier: GPL-2.0-or-later
"""Run the tests that scripts/test has built, and count their cases."""

import argparse
import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from xml.etree import ElementTree

LONGER = ('full', 'soak')
QTEST_TIMEOUT = 600
SHOWN_LINES = 80
PYTEST_FOUND_NOTHING = 5


@dataclass
class Tally:
    passed: int = 0
    failed: list[str] = field(default_factory=list)

    def add(self, other: 'Tally') -> None:
        self.passed += other.passed
        self.failed += other.failed

    def __str__(self) -> str:
        return f'{self.passed} passed, {len(self.failed)} failed'


@dataclass(frozen=True)
class Program:
    name: str
    argv: list[str]
    env: dict[str, str]
    cwd: str | None
    timeout: float | None
    speaks_tap: bool


def tally_tap(name: str, output: str, problem: str | None) -> Tally:
    """Count a program's cases; *problem* says how it ended, if badly."""
    tally = Tally()
    for verdict, case in re.findall(r'^(ok|not ok)\b *\d* *(.*)$', output,
                                    re.MULTILINE):
        if verdict == 'ok' and not re.search(r'(?i)# *(SKIP|TODO)', case):
            tally.passed += 1
        else:
            tally.failed.append(f'{name} {case}')
    plan = re.search(r'^1\.\.(\d+)', output, re.MULTILINE)
    planned = int(plan[1]) if plan else 0
    for number in range(tally.passed + len(tally.failed), planned):
        tally.failed.append(f'{name}: case {number + 1} did not finish')
    if not tally.failed and (problem or not planned):
        tally.failed.append(f'{name}: {problem or "planned no test"}')
    return tally


def tally_junit(report: Path) -> Tally:
    tally = Tally()
    for case in ElementTree.parse(report).iter('testcase'):
        faults = [part.tag for part in case
                  if part.tag in ('failure', 'error', 'skipped')]
        if faults:
            tally.failed.append(
                f'{case.get("classname")} {case.get("name")}: {faults[0]}')
        else:
            tally.passed += 1
    return tally


class Runner:
    """Runs programs side by side, and leaves none of their children."""

    def __init__(self, jobs: int, keyword: str) -> None:
        self._jobs = jobs
        self._keyword = keyword
        self._groups: set[int] = set()

    @staticmethod
    def _kill(group: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(group, signal.SIGKILL)

    def _execute(self, program: Program) -> tuple[str, str | None]:
        """Return what it printed, and how it ended if that was badly."""
        with tempfile.TemporaryFile('w+', errors='replace') as log:
            child = subprocess.Popen(
                program.argv, env=os.environ | program.env, cwd=program.cwd,
                stdin=subprocess.DEVNULL, stdout=log, stderr=log,
                start_new_session=True)
            self._groups.add(child.pid)
            try:
                status = child.wait(program.timeout)
                problem = f'ended with status {status}' if status else None
            except subprocess.TimeoutExpired:
                problem = f'ran for over {program.timeout} s'
            self._kill(child.pid)
            child.wait()
            self._groups.remove(child.pid)
            log.seek(0)
            return log.read(), problem

    def _narrow(self, program: Program) -> Program | None:
        """Keep the cases that the keyword chooses, if there are any."""
        if self._keyword in program.name:
            return program
        if not program.speaks_tap:
            return None
        listing, _ = self._execute(
            replace(program, argv=[*program.argv, '-l']))
        cases = re.findall(r'^(?:# )?(/\S+)$', listing, re.MULTILINE)
        chosen = [word for case in cases if self._keyword in case
                  for word in ('-p', case)]
        return replace(program, argv=program.argv + chosen) if chosen else None

    def _run_one(self, whole: Program) -> Tally:
        program = self._narrow(whole)
        if not program:
            return Tally()
        started = time.monotonic()
        output, problem = self._execute(program)
        if program.speaks_tap:
            tally = tally_tap(program.name, output, problem)
        elif problem:
            tally = Tally(failed=[f'{program.name}: {problem}'])
        else:
            tally = Tally(passed=1)
        lines = [f'{"FAIL" if tally.failed else "ok  "} {program.name} '
                 f'({tally.passed} of {tally.passed + len(tally.failed)}, '
                 f'{time.monotonic() - started:.1f} s)']
        if tally.failed:
            lines += [*output.splitlines()[-SHOWN_LINES:], problem or '']
        print('\n    '.join(lines), flush=True)
        return tally

    def run(self, programs: Iterable[Program]) -> Tally:
        total = Tally()
        pool = ThreadPoolExecutor(self._jobs)
        try:
            for tally in pool.map(self._run_one, programs):
                total.add(tally)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            for group in list(self._groups):
                self._kill(group)
        return total


def unit_programs(left_out: list[str]) -> Iterable[Program]:
    folder = Path('build/unit').absolute()
    listing = folder / 'meson-info/intro-tests.json'
    for test in json.loads(listing.read_text()):
        if not any(suite.partition(':')[2] in left_out
                   for suite in test['suite']):
            yield Program(test['name'], test['cmd'], test['env'],
                          test['workdir'] or str(folder),
                          test['timeout'] if test['timeout'] > 0 else None,
                          test['protocol'] == 'tap')


def qtest_programs(left_out: list[str]) -> Iterable[Program]:
    qemu = Path(os.environ['PVRDMA_QEMU'])
    mode = 'quick' if 'full' in left_out else 'slow'
    for source in sorted(Path('tests/qtest').glob('pvrdma-*-test.c')):
        argv = [str(qemu.parent / 'qtest' / source.stem), '--tap', '-k',
                '-m', mode]
        yield Program(source.stem, argv, {'QTEST_QEMU_BINARY': str(qemu)},
                      None, QTEST_TIMEOUT, True)


def run_pytest(folder: str, left_out: list[str],
               options: list[str]) -> Tally:
    with tempfile.TemporaryDirectory(prefix='pvrdma-test-') as scratch:
        report = Path(scratch, 'report.xml')
        markers = ' and '.join(f'not {marker}' for marker in left_out)
        argv = [sys.executable, '-m', 'pytest', folder, '-v', '--durations=5',
                f'--junitxml={report}', '-m', markers, *options]
        with subprocess.Popen(argv) as child:
            try:
                status = child.wait()
            except KeyboardInterrupt:
                # pytest stops its guests when it gets this signal.
                with contextlib.suppress(subprocess.TimeoutExpired):
                    child.wait(5)
                child.send_signal(signal.SIGINT)
                child.wait()
                raise
        tally = tally_junit(report) if report.exists() else Tally()
    if status not in (0, PYTEST_FOUND_NOTHING) and not tally.failed:
        tally.failed.append(f'{folder}: pytest ended with status {status}')
    return tally


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('kinds', nargs='+')
    parser.add_argument('--jobs', type=int, default=1)
    parser.add_argument('-k', dest='keyword', default='')
    parser.add_argument('--provider')
    for length in LONGER:
        parser.add_argument(f'--{length}', action='store_true')
    args = parser.parse_args()
    left_out = [length for length in LONGER if not getattr(args, length)]
    runner = Runner(args.jobs, args.keyword)
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    total = Tally()
    try:
        for kind in dict.fromkeys(args.kinds):
            print(f'==> Running the {kind} tests', flush=True)
            if kind == 'unit':
                tally = runner.run(unit_programs(left_out))
            elif kind == 'qtest':
                tally = runner.run(qtest_programs(left_out))
            else:
                options = ['-k', args.keyword]
                if kind == 'guest' and args.provider:
                    options += [f'--provider={args.provider}']
                tally = run_pytest(f'tests/{kind}', left_out, options)
            if tally == Tally() and not args.keyword:
                tally.failed.append(f'{kind}: found no test')
            total.add(tally)
    except KeyboardInterrupt:
        total.failed.append('interrupted')
    if total == Tally():
        total.failed.append(f'no test has "{args.keyword}" in its name')
    for failure in total.failed:
        print(f'FAIL {failure}')
    print(total)
    return 1 if total.failed else 0


if __name__ == '__main__':
    sys.exit(main())
