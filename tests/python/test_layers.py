# SPDX-License-Identifier: GPL-2.0-or-later
"""The lint of who may include whom."""

import subprocess
import sys
from pathlib import Path

import pytest

LAYERS = Path(__file__).resolve().parents[2] / 'scripts/lib/layers.py'
HW, PUBLIC = 'hw/rdma/', 'include/hw/rdma/'


@pytest.mark.parametrize('source, include, finding', [
    (HW + 'roce/a.c', '"hw/rdma/core.h"', None),
    (HW + 'link/fabric/a.c', '"hw/rdma/link/ring.h"', None),
    (HW + 'hostport/a.c', '<infiniband/verbs.h>', None),
    (HW + 'qemu/a.c', '"hw/rdma/runtime.h"', None),
    (HW + 'qemu/a.c', '"qemu/osdep.h"', None),
    (HW + 'base/a.c', '<net/if.h>', None),
    (HW + 'link/a.c', '"hw/rdma/core.h"', 'link may not use core'),
    (HW + 'link/a.c', '<hw/rdma/core.h>', 'link may not use core'),
    (PUBLIC + 'link.h', '"core.h"', 'link may not use core'),
    (HW + 'qemu/a.c', '"hw/rdma/core.h"', 'qemu may not use core'),
    (HW + 'runtime/a.c', '"../link/ring.h"', 'private to link'),
    (PUBLIC + 'link.h', '"hw/rdma/link/ring.h"', 'private to link'),
    (HW + 'runtime/a.c', '"net/net.h"', "may not use QEMU's"),
    (HW + 'vmw/a.c', '<qemu/osdep.h>', "may not use QEMU's"),
    (HW + 'runtime/a.c', '<infiniband/verbs.h>', "may not use rdma-core's"),
    (HW + 'new/a.c', '<glib.h>', 'does not list this folder'),
    (PUBLIC + 'new.h', '<glib.h>', 'does not list this header'),
])
def test_include(source: str, include: str, finding: str | None,
                 tmp_path: Path) -> None:
    files = {PUBLIC + 'core.h': '', PUBLIC + 'runtime.h': '',
             HW + 'link/ring.h': '', source: f'#include {include}\n'}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    done = subprocess.run([sys.executable, LAYERS, tmp_path], text=True,
                          capture_output=True)
    if finding:
        assert done.returncode == 1
        assert done.stdout.startswith(f'{source}:') and finding in done.stdout
    else:
        assert (done.returncode, done.stdout) == (0, '')
