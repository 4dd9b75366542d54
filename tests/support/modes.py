"""For tests of what no database or store could change."""

import pytest

embedded_only = pytest.mark.parametrize("_idle_environment", ["embedded"], indirect=True)
