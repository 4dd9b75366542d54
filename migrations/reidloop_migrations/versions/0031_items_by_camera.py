"""A gallery's cameras, and the people of each, can be found without reading its items."""

from alembic import op

revision = "0031"
down_revision = "0030"


def upgrade() -> None:
    op.create_index("items_by_camera", "gallery_items", ["gallery_id", "camera", "person_id"])
