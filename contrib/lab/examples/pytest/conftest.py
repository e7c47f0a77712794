# SPDX-License-Identifier: GPL-2.0-or-later
pytest_plugins = ['pvrdma_lab.pytest_plugin']
