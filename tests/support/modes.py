"""Where a test runs.

One that uses `context`, `service` or `learned` runs embedded. Its repeat on a cluster is marked `repeated`,
and only `make test REPEATED=1` or a plain `pytest` runs that.
"""

import pytest

MODES = ["embedded", "cluster"]

# For tests of SQL, locks or storage that PostgreSQL or S3 could treat differently.
both_modes = pytest.mark.parametrize("_idle_environment", MODES, indirect=True)
# For tests that need SQLite or a folder, or that no database or store could change.
embedded_only = pytest.mark.parametrize("_idle_environment", ["embedded"], indirect=True)
