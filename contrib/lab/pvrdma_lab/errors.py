# SPDX-License-Identifier: GPL-2.0-or-later
"""The exceptions that the lab raises."""


class LabError(Exception):
    """Something failed, and the message says what."""


class LabTimeout(LabError):
    """What was awaited did not happen in time."""


class CommandError(LabError):
    """A command ended with a non-zero status."""


class GuestGone(LabError):
    """A guest's QEMU has ended."""


class KernelBug(LabError):
    """A guest's kernel has reported a bug. The message is the report."""
