from reidloop_services.declaration import PersonalData
from reidloop_services.monitoring.tables import Heartbeat, StageTime


class Monitoring(PersonalData):
    backed_up = (StageTime,)
    left_out = (Heartbeat,)  # those workers run on the old installation
