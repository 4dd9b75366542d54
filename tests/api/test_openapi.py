"""Generated requests, valid and not, to every route of the OpenAPI document."""

import os
from collections import Counter

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode

from tests.support.deployment import KEY
from tests.support.files import person_folders, picture, zipped
from tests.support.learning import add_version

EXAMPLES = int(os.environ.get("OPENAPI_EXAMPLES", 15))  # for each route


def populate(api, context):
    """Gives path parameters that exist, so that requests get past the 404."""
    add_version(context)
    api.put("/v1/galleries/a", json={"keep_images": True})
    api.post("/v1/galleries/a/items", files={"images": picture()}, data={"person_id": "7"}).raise_for_status()
    job = api.post("/v1/domains?name=a", content=zipped(person_folders())).json()["job"]
    transfer = api.post("/v1/transfers", json={"domain": "a", "parts": [{"size": 1, "sha256": "0" * 64}]})
    return {"name": "a", "version": 1, "job_id": job["id"], "transfer_id": transfer.json()["id"], "number": 0}


def make_real(case, known):
    case.path_parameters = {name: known.get(name, one) for name, one in case.path_parameters.items()}
    if isinstance(case.body, dict):
        real = {"image": [picture()], "images": [picture()], "domain": "a", "gallery": "a"}
        case.body = {name: real.get(name, one) for name, one in case.body.items()}


# PostgreSQL is the stricter about text and numbers.
@pytest.mark.slow
@pytest.mark.parametrize(
    "_idle_environment", [pytest.param("embedded", marks=pytest.mark.repeated), "cluster"], indirect=True
)
def test_no_request_gives_a_server_error(api, context):
    known, statuses = populate(api, context), Counter()
    document = api.get("/openapi.json").json()
    for methods in document["paths"].values():
        for described in methods.values():
            described.pop("security", None)  # or a quarter of the requests would only try a wrong key
    schema = schemathesis.openapi.from_dict(document)
    operations = [result.ok() for result in schema.get_all_operations()]
    faults = []
    # Deletions come last, or the other routes would find nothing.
    for operation in sorted(operations, key=lambda one: one.method.upper() == "DELETE"):

        @settings(max_examples=EXAMPLES, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
        @given(st.one_of(operation.as_strategy(mode) for mode in GenerationMode), st.booleans())
        def call(case, existing):
            if existing:
                make_real(case, known)
            headers = {"Authorization": f"Bearer {KEY}"}
            response = case.call(base_url=str(api.base_url), headers=headers, allow_redirects=False)
            statuses[response.status_code] += 1
            if response.status_code >= 500:
                faults.append((case.as_curl_command(), response.text))

        call()
    assert faults == []
    assert min(statuses[200], statuses[404], statuses[422]) > len(operations) / 2
