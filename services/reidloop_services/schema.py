"""Every table."""

import reidloop_services.access.tables
import reidloop_services.domains.tables
import reidloop_services.erased.tables
import reidloop_services.footage.tables
import reidloop_services.galleries.tables
import reidloop_services.idempotency.tables
import reidloop_services.jobs.tables
import reidloop_services.models.tables
import reidloop_services.monitoring.tables
import reidloop_services.objects.tables
import reidloop_services.transfers.tables
import reidloop_services.updates.tables  # noqa: F401
from reidloop_services.db.base import Base

metadata = Base.metadata
