"""Every table. Importing this module lets foreign keys between features resolve."""

import reidloop_services.access.tables
import reidloop_services.domains.tables
import reidloop_services.galleries.tables
import reidloop_services.jobs.tables
import reidloop_services.models.tables
import reidloop_services.monitoring.tables
import reidloop_services.privacy.tables
import reidloop_services.status.tables
import reidloop_services.transfers.tables  # noqa: F401
from reidloop_services.db.base import Base

metadata = Base.metadata
