"""What a backup leaves out. Every other table goes in, with the objects that its rows name."""

from collections.abc import Iterator
from typing import Any

from reidloop_services.privacy.orphans import KEY_COLUMNS

Row = dict[str, Any]

# A table's rows, or the objects of a key column, which is then saved as null.
LEFT_OUT = {
    "artifacts": "Training images, checkpoints, unregistered candidates and the archives of imports",
    "uploads.archive_key": "Raw footage",
    "index_segments": "Indexes are built again from the vectors",
    "gallery_removals": "Only running processes follow them",
    "api_processes": "They run on the old installation",
    "transfers": "Their parts are left out",
    "transfer_parts": "Raw footage",
    "heartbeats": "Those workers run on the old installation",
    "tickets": "Sign-in links and sessions; everyone signs in again",
    "trash": "Debts to a store that the restored installation does not use",
    "installation": "A restore gets an id of its own, so that it never takes the old store for its own",
}


def without_raw_data(table: str, row: Row) -> Row:
    if table == "evaluation_sets" and not row["keep"]:  # it is to be purged with its upload
        row = row | {"key": None}
    return {name: None if f"{table}.{name}" in LEFT_OUT else value for name, value in row.items()}


def key_columns(table: str) -> Iterator[str]:
    return (column.name for column in KEY_COLUMNS if column.table.name == table)
