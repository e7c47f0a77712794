# SPDX-License-Identifier: GPL-2.0-or-later
"""Our provider declines a libibverbs that it does not fit."""

import pathlib
import subprocess
import sys

import pytest

BIN = pathlib.Path(__file__).resolve().parents[2] / 'build/bin'


def load(misfit):
    """See tests/guest/programs/misfit-verbs.c."""
    done = subprocess.run(
        [sys.executable, '-c', 'import ctypes, sys; ctypes.CDLL(sys.argv[1])',
         BIN / 'libpvrdma-rdmav34.so'], capture_output=True, text=True,
        env={'LD_PRELOAD': str(BIN / 'misfit-verbs.so'), 'MISFIT': misfit},
        timeout=60, check=True)
    return done.stdout, done.stderr


def test_registers_with_a_library_that_fits():
    assert load('') == ('registered\n', '')


@pytest.mark.parametrize('misfit', ['first-operation', 'middle-operation',
                                    'context', 'qp'])
def test_declines(misfit):
    assert load(misfit) == ('', 'pvrdma: our provider does not fit this '
                            'libibverbs, so this program gets the stock one\n')
