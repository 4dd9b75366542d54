from reidloop_services.declaration import PersonalData
from reidloop_services.objects.tables import Installation, Trash


class Objects(PersonalData):
    left_out = (Trash, Installation)  # a restore has another store, and must never take the old for its own
