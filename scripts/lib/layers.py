# SPDX-License-Identifier: GPL-2.0-or-later
"""Check that each folder of hw/rdma includes only what it may."""

import argparse
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SOURCES = Path('hw/rdma')
PUBLIC = Path('include/hw/rdma')

# Two libraries count as folders, so that the tables can name them.
QEMU = "QEMU's headers"
RDMA_CORE = "rdma-core's headers"

# The folders whose public headers each one may include, beside its own.
MAY_USE: dict[str, set[str]] = {
    'base': set(),
    'core': {'base'},
    'roce': {'base', 'core'},
    'link': {'base'},
    'link/fabric': {'base', 'link'},
    'hostport': {'base', RDMA_CORE},
    'ibdev': {'base', 'core', 'hostport', RDMA_CORE},
    'vmw': {'base', 'core'},
    'runtime': {'base', 'core', 'roce', 'link', 'hostport', 'ibdev', 'vmw'},
    'qemu': {'runtime', QEMU},
}

# Public headers lie side by side, so this says whose each is.
HEADERS = {
    'base': 'address backend counters frame loan membership packet poller '
            'port roce-link stream trace util',
    'core': 'core memory multicast work',
    'roce': 'roce',
    'link': 'bundle link',
    'hostport': 'host-port mux',
    'ibdev': 'ibdev',
    'vmw': 'pvrdma pvrdma-abi pvrdma-user',
    'runtime': 'limit-properties runtime',
}
OWNERS = {PUBLIC / f'{name}.h': folder
          for folder, names in HEADERS.items() for name in names.split()}

INCLUDE = re.compile(r'\s*#\s*include\s*([<"])([^>"]+)[>"]')
# QEMU's build would find these between angle brackets too.
QEMU_PREFIXES = ('block/', 'chardev/', 'exec/', 'hw/', 'io/', 'migration/',
                 'monitor/', 'qapi/', 'qemu/', 'qobject/', 'qom/', 'system/')


def folder_of(path: Path) -> str:
    """Return the folder that a file belongs to; or else its own path."""
    if path.is_relative_to(SOURCES):
        return str(path.parent.relative_to(SOURCES))
    return OWNERS.get(path, str(path))


def resolve(root: Path, source: Path, name: str) -> Path | None:
    """Return the file of ours that *source* means by *name*, if any."""
    for start in source.parent, Path('include'), Path():
        path = Path(os.path.normpath(start / name))
        if (root / path).is_file():
            return path
    return None


def refusal(root: Path, source: Path, quoted: bool, name: str) -> str | None:
    """Return why *source* may not include *name*, if it may not."""
    user = folder_of(source)
    header = resolve(root, source, name)
    if header:
        used = folder_of(header)
        if header.is_relative_to(SOURCES):
            # A folder shares its private headers with its subfolders.
            if (source.is_relative_to(SOURCES) and
                    used.split('/')[0] == user.split('/')[0]):
                return None
            return f'{name} is private to {used}'
    elif name.startswith(('infiniband/', 'rdma/')):
        used = RDMA_CORE
    elif quoted or name.startswith(QEMU_PREFIXES):
        used = QEMU
    else:
        return None
    if used == user or used in MAY_USE[user]:
        return None
    return f'{user} may not use {used}, but includes {name}'


def check(root: Path) -> Iterator[str]:
    """Yield the findings in the checkout at *root*."""
    for file in sorted([*(root / SOURCES).rglob('*.[ch]'),
                        *(root / PUBLIC).rglob('*.[ch]')]):
        source = file.relative_to(root)
        if folder_of(source) not in MAY_USE:
            kind = 'folder' if source.is_relative_to(SOURCES) else 'header'
            yield f'{source}: scripts/lib/layers.py does not list this {kind}'
            continue
        for number, line in enumerate(file.read_text().splitlines(), 1):
            found = INCLUDE.match(line)
            why = found and refusal(root, source, found[1] == '"', found[2])
            if why:
                yield f'{source}:{number}: {why}'


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('root', type=Path, nargs='?', default=ROOT,
                        help='the top of a checkout; by default this one')
    findings = list(check(parser.parse_args().root))
    for finding in findings:
        print(finding)
    return 1 if findings else 0


if __name__ == '__main__':
    sys.exit(main())
