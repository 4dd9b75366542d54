from reidloop_services.declaration import PersonalData
from reidloop_services.jobs.tables import Artifact, BorrowedUpload, Job, Stage


class Jobs(PersonalData):
    """The feature whose stage makes an artifact lists and erases it."""

    backed_up = (Job, Stage, BorrowedUpload)
    left_out = (Artifact,)  # raw footage, and work in progress
    objects = (Artifact.key,)
