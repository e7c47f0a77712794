# SPDX-License-Identifier: GPL-2.0-or-later
"""A pytest plugin, whose fixtures give a Cluster with its guests up."""

import contextlib
import dataclasses
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path
from typing import Any

import pytest

from . import host
from .cluster import Cluster
from .errors import LabError
from .guest import Guest
from .spec import GuestSpec, Share

_USUAL_SPECS = (GuestSpec(fabric=True),) * 2
_CHARACTERS_SHOWN = 3000
_CLUSTERS = pytest.StashKey[list[Cluster]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup('pvrdma', 'guests with RDMA devices').addoption
    add('--pvrdma-stock', action='store_true',
        help="programs get the distribution's libibverbs provider")
    add('--pvrdma-kernel', type=Path, metavar='TREE',
        help='boot the kernel that is built in this tree')


def pytest_configure(config: pytest.Config) -> None:
    config.stash[_CLUSTERS] = list[Cluster]()
    config.addinivalue_line(
        'markers', 'pvrdma(*specs): a GuestSpec for each guest, in place of '
        'two on a fabric')


def _marked_specs(mark: pytest.Mark | None) -> Sequence[GuestSpec]:
    if not mark:
        return _USUAL_SPECS
    if mark.kwargs or not all(isinstance(spec, GuestSpec)
                              for spec in mark.args):
        raise LabError('the mark pvrdma takes a GuestSpec for each guest, as '
                       'in pvrdma(GuestSpec(devices=2), GuestSpec(devices=2))')
    return mark.args


def _completed(spec: GuestSpec, config: pytest.Config,
               folders: Sequence[Path]) -> GuestSpec:
    return dataclasses.replace(
        spec, stock=spec.stock or config.getoption('pvrdma_stock'),
        shares=[*(Share(folder, writable=True) for folder in sorted(folders)),
                *spec.shares],
        search_path=host.environment()['PATH']
        if spec.search_path == host.SYSTEM_PATH else spec.search_path)


def _booted(request: pytest.FixtureRequest,
            temporary: pytest.TempPathFactory) -> Iterator[Cluster]:
    config, project = request.config, request.config.rootpath
    with contextlib.ExitStack() as stack:
        try:
            if project == project.parent:
                raise LabError("pytest's rootdir is shared with the guests, "
                               'and / cannot be; give another with --rootdir')
            specs = [_completed(spec, config, [project,
                                               temporary.getbasetemp()])
                     for spec in _marked_specs(
                         request.node.get_closest_marker('pvrdma'))]
            cluster = stack.enter_context(
                Cluster(kernel=config.getoption('pvrdma_kernel')))
            for guest in cluster.boot(*specs):
                if guest.spec.programs is None:
                    guest.cwd = project
        except LabError as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None
        config.stash[_CLUSTERS].append(cluster)
        stack.callback(config.stash[_CLUSTERS].remove, cluster)
        yield cluster


@pytest.fixture
def pvrdma(request: pytest.FixtureRequest,
           tmp_path_factory: pytest.TempPathFactory) -> Iterator[Cluster]:
    """A Cluster for this test, with the guests of its mark `pvrdma`."""
    yield from _booted(request, tmp_path_factory)


@pytest.fixture(scope='module')
def pvrdma_module(request: pytest.FixtureRequest,
                  tmp_path_factory: pytest.TempPathFactory
                  ) -> Iterator[Cluster]:
    """One Cluster for all tests of a file, by the file's mark `pvrdma`."""
    yield from _booted(request, tmp_path_factory)


def pytest_runtest_setup(item: pytest.Function) -> None:
    fixtures = getattr(item, 'fixturenames', ())
    if 'pvrdma_module' in fixtures and 'pvrdma' not in fixtures:
        for node, _ in item.iter_markers_with_node('pvrdma'):
            if not isinstance(node, pytest.Module):
                pytest.fail("pvrdma_module takes its guests from the file's "
                            'pytestmark; for guests by this mark, use the '
                            'fixture pvrdma', pytrace=False)


def _mishaps(cluster: Cluster) -> Iterator[str]:
    """Each is told once. Guest.kill() is none."""
    yield from map(str, cluster.kernel_reports())
    for guest in cluster.guests:
        if not (guest.alive or guest.qemu.closed or guest.crash()):
            yield f'{guest.name} died: {guest.qemu.explain_end()}'
            guest.kill()


def _judge(item: pytest.Item) -> None:
    """This runs after a test's body has passed."""
    if mishaps := [mishap for cluster in item.config.stash[_CLUSTERS]
                   for mishap in _mishaps(cluster)]:
        pytest.fail('\n'.join(mishaps), pytrace=False)


def _evidence(guest: Guest) -> Iterator[str]:
    yield guest.console()[-_CHARACTERS_SHOWN:].strip()
    yield guest.qemu.messages[-_CHARACTERS_SHOWN:].strip()
    if guest.alive and guest.spec.kind == 'pvrdma':
        for device in guest.devices:
            with contextlib.suppress(LabError):
                yield f'{device.name}: ' + (', '.join(
                    f'{name} {count}' for name, count
                    in sorted(device.totals().items()) if count) or 'idle')


def _add_evidence(item: pytest.Item) -> Generator[None, Any, None]:
    report = (yield).get_result()
    if report.failed:
        for cluster in item.config.stash[_CLUSTERS]:
            report.sections += [('pvrdma', mishap)
                                for mishap in _mishaps(cluster)]
            report.sections += [
                (guest.name, '\n'.join(filter(None, _evidence(guest))))
                for guest in cluster.guests]


# As a decorator, Debian 12's hookimpl would lose the functions' types.
pytest_runtest_call = pytest.hookimpl(trylast=True)(_judge)
pytest_runtest_makereport = pytest.hookimpl(hookwrapper=True)(_add_evidence)
