"""What a backup leaves out, as the features declare it."""

from reidloop_services.backups.rows import RETIRED_TABLES
from reidloop_services.db.base import Json
from reidloop_services.declaration import PersonalData
from reidloop_services.schema import DECLARED


def is_left_out(table: str) -> bool:
    return any(
        isinstance(one, type) and one.__tablename__ == table for each in DECLARED for one in each.left_out
    )


class SavedTable:
    def __init__(self, name: str) -> None:
        self._name = name
        owners = (each for each in DECLARED if any(one.__tablename__ == name for one in each.backed_up))
        self._feature = PersonalData() if name in RETIRED_TABLES else next(owners)
        self.key_columns = [one.name for one in self._feature.objects if one.table.name == name]
        left_out = (one for one in self._feature.left_out if not isinstance(one, type))
        self._emptied = {one.name for one in left_out if one.table.name == name}

    def without_raw_data(self, row: Json) -> Json:
        return self._feature.for_backup(self._name, row) | dict.fromkeys(self._emptied & row.keys())
