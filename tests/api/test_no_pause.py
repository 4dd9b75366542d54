"""Promotions and rollbacks under load."""

import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

from reidloop import Client
from tests.support.deployment import KEY
from tests.support.files import picture
from tests.support.learning import add_mirrored_child, add_version


@pytest.mark.slow
@pytest.mark.parametrize("service", ["cluster"], indirect=True)
def test_ten_promotions_and_rollbacks_fail_no_request_and_lose_no_item(service):
    add_version(service.context)
    add_mirrored_child(service.context, 2)
    service.client.put_gallery("g")
    stop, numbers, enrolled, versions = threading.Event(), count(), {}, set()

    def use(url):
        with Client(url, KEY) as client:
            while not stop.wait(0.1):
                number = next(numbers)
                enrolled[number] = client.enrol("g", picture(number))[0]["id"]
                finished = [*enrolled]  # lower numbers may still be on their way
                for sought in (number, finished[len(finished) // 3]):
                    result = client.search("g", picture(sought), k=1)
                    best = result["matches"][0]
                    # Across the two versions without their map, the score would be near 0.
                    assert (best["item_id"], best["score"]) == (enrolled[sought], pytest.approx(1, abs=0.01))
                    versions.add(result["model_version"])

    with service.another_api() as other, ThreadPoolExecutor(4) as pool:
        clients = [pool.submit(use, url) for url in [service.url, other] * 2]
        try:
            for version in [2, 1] * 10:
                service.succeed(service.client.promote(version))
        finally:
            stop.set()
        for client in clients:
            client.result()
    gallery = service.client.gallery("g")
    assert versions == {made["version"] for made in gallery["versions"]} == {1, 2}
    assert {item["id"] for item in service.client.items("g")} == set(enrolled.values())
