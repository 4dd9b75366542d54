"""The client's reply types are those of the service's OpenAPI document."""

import subprocess
import sys

from tests.client.reply_types import TYPES, openapi_document, reply_types


def test_the_types_are_current():
    assert TYPES.read_text() == reply_types(openapi_document()), "Run `make types`."


def test_the_types_need_only_the_standard_library():
    subprocess.run([sys.executable, "-I", "-S", TYPES], check=True)
