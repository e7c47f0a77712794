# SPDX-License-Identifier: GPL-2.0-or-later
"""Build the guest image in the cache, unless it is there already."""

import argparse
import sys

from ..errors import LabError
from . import ensure_image


def main() -> None:
    parser = argparse.ArgumentParser(prog='python3 -m pvrdma_lab.image',
                                     description=__doc__)
    parser.add_argument('--update', action='store_true',
                        help='move to the newest kernel that apt offers')
    try:
        image = ensure_image(update=parser.parse_args().update)
    except (LabError, OSError) as error:
        sys.exit(f'guest image: {error}')
    except KeyboardInterrupt:
        sys.exit('guest image: interrupted; run it again to resume')
    print(f'guest image: ready in {image.kernel.parent}', file=sys.stderr)


if __name__ == '__main__':
    main()
