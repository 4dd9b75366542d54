"""Whatever is stored, some feature declares."""

import re
from pathlib import Path

import pytest

import reidloop_services
from reidloop_services.imports.job import start_import
from reidloop_services.ops.backups.format import is_left_out
from reidloop_services.ops.schema import DECLARED, metadata
from reidloop_services.privacy.orphans import referenced_keys
from tests.support.files import pictures, zipped
from tests.support.lineage import add_items, add_learned_version
from tests.support.modes import embedded_only
from tests.support.traces import undeclared

SOURCE = Path(reidloop_services.__file__).parent


def package_of(thing):
    return thing.__module__.split(".")[1]


def test_each_table_is_declared_once_by_its_own_package():
    written = [
        (path.relative_to(SOURCE).parts[0], name)
        for path in SOURCE.rglob("*.py")
        for name in re.findall(r'__tablename__ = "(\w+)"', path.read_text())
    ]
    declared = [
        (package_of(feature), table.__tablename__)
        for feature in DECLARED
        for table in (*feature.backed_up, *feature.left_out)
        if isinstance(table, type)
    ]
    assert sorted(declared) == sorted(written), "name it in its package's subclass of PersonalData"


def test_each_column_that_names_an_object_is_declared_by_its_own_package():
    columns = {
        one for table in metadata.tables.values() for one in table.c if one.name.split("_")[-1] == "key"
    }
    declared = [(feature, column) for feature in DECLARED for column in feature.objects]
    owed = {"trash.key"}  # those objects are to be deleted
    assert {str(one) for one in columns} - owed == {f"{one.table.name}.{one.name}" for _, one in declared}
    assert all(package_of(feature) == package_of(column.class_) for feature, column in declared)


def test_no_row_of_a_backup_refers_to_one_that_is_left_out():
    kept = [table for name, table in metadata.tables.items() if not is_left_out(name)]
    assert all(key.column.table in kept for table in kept for key in table.foreign_keys)


@pytest.mark.parametrize("package", ["privacy", "ops/backups"])
def test_erasure_and_backups_know_only_the_tables_of_jobs_and_erasures(package):
    source = "".join(path.read_text() for path in (SOURCE / package).glob("*.py"))
    assert set(re.findall(r"reidloop_services\.(\w+)\.tables", source)) == {"jobs", "erased"}


@embedded_only
def test_each_stored_object_is_in_the_inventory(context):
    """test_site_erasure.py checks the same after each stage of an update."""
    add_learned_version(context, "b")
    add_items(context, "lobby", "ann")
    start_import(context, "lobby", iter([zipped(pictures(["ann/1.jpg"]))]))
    assert len(referenced_keys(context)) > 5
    assert not undeclared(context)
