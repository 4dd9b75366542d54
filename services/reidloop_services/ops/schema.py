"""Every table, and the declarations that name them."""

from reidloop_services.core.db.base import Base
from reidloop_services.ops.tables import Monitoring
from reidloop_services.privacy.registry import FEATURES

DECLARED = (*FEATURES, Monitoring())  # monitoring lies above erasure, and has nothing to erase
metadata = Base.metadata
