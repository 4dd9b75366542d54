"""No route ignores a part of its request."""

import re

from tests.support.files import picture
from tests.support.learning import add_version
from tests.support.modes import embedded_only

pytestmark = embedded_only


def operations(document):
    for path, methods in document["paths"].items():
        for method, operation in methods.items() if path.startswith("/v1") else ():
            query = {one["name"] for one in operation.get("parameters", ()) if one["in"] == "query"}
            yield (
                method,
                re.sub("{.*?}", "1", path),
                query,
                operation.get("requestBody", {}).get("content", {}),
            )


def refusal(response):
    assert (response.status_code, response.json()["code"]) == (422, "invalid_request"), response.request
    return response.json()["detail"]


def test_every_route_names_what_it_does_not_know(api):
    document = api.get("/openapi.json").json()
    for method, path, query, content in operations(document):
        detail = refusal(api.request(method, path, params={"cammera": "v6"}))
        assert "'cammera'" in detail
        assert set(re.findall(r"\w+", detail.partition("are:")[2])) == query
        if "application/json" in content or not content:
            assert "cammera" in refusal(api.request(method, path, json={"cammera": "v6"}))
        if "application/octet-stream" not in content and "application/json" not in content:
            assert "'imge'" in refusal(api.request(method, path, files={"imge": b"photo"}))


def test_no_object_inside_a_json_body_takes_unknown_keys(api):
    document = api.get("/openapi.json").json()
    schemas = document["components"]["schemas"]
    wanted = re.findall(
        r"schemas/(\w+)", str([one.get("application/json") for *_, one in operations(document)])
    )
    for name in wanted:  # it grows by the objects inside
        wanted += {*re.findall(r"schemas/(\w+)", str(schemas[name]))} - {*wanted}
        if "properties" in schemas[name]:
            assert schemas[name].get("additionalProperties") is False, f'give {name} extra="forbid"'
    assert "Part" in wanted


def test_a_refusal_points_to_the_right_name_and_does_nothing(api, context):
    add_version(context)
    api.put("/v1/galleries/g")
    items, photo = "/v1/galleries/g/items", picture()
    assert "Did you mean 'person_id'?" in refusal(
        api.post(items, files={"images": photo}, data={"person": 9})
    )
    assert "as a form field" in refusal(api.post(f"{items}?person_id=9", files={"images": photo}))
    assert "as a query parameter" in refusal(api.post("/v1/sign-in-links", json={"minutes": 1}))
    assert api.get(items).json()["items"] == []


def test_a_refusal_is_short_whatever_was_sent(api):
    fields = {f"{number}{'x' * 500}": "" for number in range(60)}
    for response in (api.get("/v1/jobs", params=fields), api.post("/v1/embeddings", data=fields)):
        assert "55 more" in refusal(response)
        assert len(response.content) < 1000
    assert "no body" in refusal(api.post("/v1/sign-in-links", content=bytes(10**5)))


def test_an_empty_body_and_the_paging_of_any_list_stay_welcome(api):
    form = {"content-type": "application/x-www-form-urlencoded"}
    for body in ({"json": {}}, {"content": "null"}, {"content": "{}", "headers": form}):
        assert api.post("/v1/sign-in-links", **body).status_code == 201
    assert api.get("/v1/inventory?limit=100").status_code == 200
