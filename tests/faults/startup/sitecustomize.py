"""On the PYTHONPATH of the runner's workers, so that the product needs no switch for any of this."""

import os
import sys


def _in_child():
    if "reidloop_worker.stages" in sys.modules:
        from tests.faults.pausing import install

        install()


os.register_at_fork(after_in_child=_in_child)
