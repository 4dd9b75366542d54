"""Every table, and the declarations that name them."""

from reidloop_services.db.base import Base
from reidloop_services.monitoring.personal_data import Monitoring
from reidloop_services.privacy.features import FEATURES

DECLARED = (*FEATURES, Monitoring())  # monitoring lies above erasure, and has nothing to erase
metadata = Base.metadata
