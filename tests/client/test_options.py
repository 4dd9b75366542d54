"""The options of an upload stand once on each side of the wire, and the two sides must agree."""

from typing import get_args, get_type_hints

import pytest

from reidloop import uploads
from reidloop_services.imports.job import ImportOptions
from reidloop_services.sites.schemas import Reading, UpdateOptions

ELSEWHERE = {"transfer", "upload"}  # the client chooses the one, and only `update` takes the other


@pytest.mark.parametrize(
    ("client", "server"),
    [
        (uploads.ReadingOptions, Reading),
        (uploads.ImportOptions, ImportOptions),
        (uploads.UpdateOptions, UpdateOptions),
    ],
)
def test_the_client_has_each_option_with_the_servers_default(client, server):
    flags = {name: get_args(hint)[1] for name, hint in get_type_hints(client, include_extras=True).items()}
    sent = {"set" if name == "overrides" else name: flag.default for name, flag in flags.items()}
    taken = {name: field.default for name, field in server.model_fields.items() if name not in ELSEWHERE}
    assert sent == {name: None if default == [] else default for name, default in taken.items()}
