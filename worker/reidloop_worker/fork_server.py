"""The fork server imports this first, and no other process may.

Collecting garbage would take a third of its start. In a child, it would copy every page that they share.
"""

import gc
import os
from importlib import import_module

from sqlalchemy.orm import configure_mappers

gc.disable()
os.register_at_fork(before=gc.freeze, after_in_parent=gc.enable, after_in_child=gc.enable)
import_module("reidloop_services.ops.schema")
configure_mappers()  # or every stage would, for a tenth of a second
