# SPDX-License-Identifier: GPL-2.0-or-later
"""In a guest: use files of the current folder in every way, and check them.

It prints each round's number, and sleeps for its argument's seconds. It ends
once there is a file called "stop".
"""

import mmap
import os
import sys
import time

BLOCK = 1 << 16
NAMES = {f'{number:0200}' for number in range(200)}


def main():
    os.mkdir('many')
    for name in NAMES:
        os.close(os.open(f'many/{name}', os.O_CREAT))
    listing = os.scandir('many')
    listed = [next(listing).name]

    files = [os.open(name, os.O_RDWR | os.O_CREAT | os.O_EXCL, mode)
             for name, mode in [('mapped', 0o644), ('deleted', 0o644),
                                ('renamed', 0o644), ('read-only', 0o444)]]
    os.ftruncate(files[0], 2 * BLOCK)
    mapped = mmap.mmap(files[0], BLOCK, offset=BLOCK)
    os.unlink('deleted')
    os.rename('renamed', 'many/../elsewhere')
    log = os.open('log', os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    inode = os.stat('mapped').st_ino

    rounds, block = 0, b''
    while not os.path.exists('stop'):
        for file in files:
            assert os.pread(file, len(block), 0) == block
        block = b'%015d\n' % rounds * (BLOCK // 16)
        for file in files:
            assert os.pwrite(file, block, 0) == BLOCK
        mapped[:] = block
        os.write(log, b'%d\n' % rounds)
        assert os.stat('mapped').st_ino == inode
        print(rounds, flush=True)
        rounds += 1
        time.sleep(float(sys.argv[1]))

    mapped.flush()
    assert os.pread(files[0], BLOCK, BLOCK) == block
    assert sorted(listed + [entry.name for entry in listing]) == sorted(NAMES)
    with open('log') as lines:
        assert list(map(int, lines)) == list(range(rounds))
    assert os.stat('read-only').st_mode & 0o777 == 0o444
    print('intact')


if __name__ == '__main__':
    main()
