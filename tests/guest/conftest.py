# SPDX-License-Identifier: GPL-2.0-or-later
"""Fixtures of the guest tests; docs/devel/testing.md describes them."""

import pathlib
import sys

import pytest

sys.path.insert(0, str(pathlib.Path(__file__).parents[2] / 'contrib/lab'))
pytest.register_assert_rewrite('checking', 'helpers')

from helpers import PATHS, PROVIDERS, Guests, open_path  # noqa: E402
from pvrdma_lab import Bridge, Cluster  # noqa: E402


def pytest_addoption(parser):
    parser.addoption('--provider', choices=PROVIDERS,
                     help='run each test that can with this provider, once')


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker('both_ways'):
        metafunc.parametrize('provider', PROVIDERS, indirect=True)


def _providers_for(item):
    """Those that the option, the test's marks and its parameter all allow."""
    params = item.callspec.params if hasattr(item, 'callspec') else {}
    wishes = {item.config.getoption('provider'), params.get('provider'),
              *filter(item.get_closest_marker, PROVIDERS)} - {None}
    return [name for name in PROVIDERS if wishes <= {name}]


def pytest_collection_modifyitems(config, items):
    config.hook.pytest_deselected(
        items=[item for item in items if not _providers_for(item)])
    items[:] = filter(_providers_for, items)


@pytest.fixture(autouse=True)
def provider(request):
    return _providers_for(request.node)[0]


@pytest.fixture(scope='session')
def guest_pool():
    with Cluster(Bridge()) as cluster:
        yield Guests(cluster)


@pytest.fixture
def guests(guest_pool, provider):
    guest_pool.stock = provider == 'stock'
    yield guest_pool
    guest_pool.tidy()


@pytest.fixture
def bridge(guests):
    return guests.cluster.network


@pytest.fixture
def boot(guests):
    return guests.boot


@pytest.fixture(params=PATHS)
def path(request, guests):
    with open_path(guests, request.param) as opened:
        yield opened


def _guests_of(item):
    return getattr(item, 'funcargs', {}).get('guests')


@pytest.hookimpl(trylast=True)
def pytest_runtest_call(item):
    """This runs after a test's body has passed."""
    if (pool := _guests_of(item)) and (faults := pool.faults()):
        pytest.fail('\n'.join(faults), pytrace=False)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item, call):
    report = (yield).get_result()
    if report.failed and call.when != 'teardown' and _guests_of(item):
        report.sections.extend(_guests_of(item).describe())
