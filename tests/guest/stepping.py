# SPDX-License-Identifier: GPL-2.0-or-later
"""RC connections that a test drives one request at a time; see rc-steps.c."""

from pvrdma_lab import wait_until

SUCCESS = 'success'
RETRY_EXCEEDED = 'transport retry counter exceeded'


class Stepper:
    def __init__(self, guest, qps):
        self.process = guest.spawn(['rc-steps', qps])
        self._answers = 0

    def answer(self):
        def answered():
            assert self.process.running, self.process.output[-2000:]
            return self.process.stdout.count('\n') > self._answers

        wait_until(answered, f'an answer from {self.process.title}', 200)
        self._answers += 1
        return self.process.stdout.splitlines()[self._answers - 1]

    def ask(self, *words):
        self.process.write(' '.join(map(str, words)) + '\n')

    def __call__(self, *words):
        self.ask(*words)
        return self.answer()


def connect(first, second, qps=1):
    ends = Stepper(first, qps), Stepper(second, qps)
    addresses = [end.answer() for end in ends]
    for end, address in zip(ends, addresses[::-1]):
        end.ask('connect', address)
    assert [end.answer() for end in ends] == ['ok', 'ok']
    return ends
