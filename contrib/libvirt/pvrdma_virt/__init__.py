# SPDX-License-Identifier: GPL-2.0-or-later
"""The parts of pvrdma-libvirt; they are no interface for other programs."""
