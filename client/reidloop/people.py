"""The client's methods for a gallery's model-labelled people."""

from collections.abc import Iterator, Sequence
from typing import Any, TypedDict, Unpack, cast

from reidloop.connection import Connection, route
from reidloop.fields import Filters, TimeRange, filter_fields
from reidloop.types import Job, Person, Regrouping, Timeline

PAGE = 1000


class PeopleFilters(Filters, total=False):
    """They keep the people who have a sighting that fits them all."""

    item_id: int | None


class PeopleCounts(TypedDict):
    count: int
    waiting: int
    items_without_time: int
    outdated: int
    regrouping: int


class PeopleMethods:
    _api: Connection

    def people(self, gallery: str, **filters: Unpack[PeopleFilters]) -> Iterator[Person]:
        """In the order of their ids. The gallery needs `group_people`."""
        return self._api.pages(route("galleries", gallery, "people"), limit=PAGE, **filter_fields(filters))

    def people_counts(self, gallery: str, **filters: Unpack[PeopleFilters]) -> PeopleCounts:
        """The count, with all that it leaves out, in one request."""
        page = self._first_page(gallery, filter_fields(filters))
        return cast(PeopleCounts, {name: page[name] for name in PeopleCounts.__annotations__})

    def count_people(self, gallery: str, **filters: Unpack[PeopleFilters]) -> int:
        return cast(int, self._first_page(gallery, filter_fields(filters))["count"])

    def count_ungrouped(self, gallery: str) -> int:
        """How many items still wait for their person."""
        return cast(int, self._first_page(gallery, {})["waiting"])

    def count_without_time(self, gallery: str, **filters: Unpack[PeopleFilters]) -> int:
        """How many items fit the other filters and have no time, so that no range finds them."""
        return cast(int, self._first_page(gallery, filter_fields(filters))["items_without_time"])

    def person(self, gallery: str, person: int, **times: Unpack[TimeRange]) -> Timeline:
        """With all their sightings in that range, in the order of time."""
        path = route("galleries", gallery, "people", person)
        query = filter_fields(times)
        timeline: Timeline = self._api.call("GET", path, params=query)
        while offset := timeline["next_offset"]:
            more = self._api.call("GET", path, params=query | {"offset": offset})
            timeline["sightings"] += more["sightings"]
            timeline["next_offset"] = more["next_offset"]
        return timeline

    def merge_people(self, gallery: str, person: int, others: Sequence[int]) -> Person:
        """The others' ids lead to `person` from now on."""
        path = route("galleries", gallery, "people", person, "merge")
        return cast(Person, self._api.call("POST", path, json={"people": [*others]}))

    def split_person(self, gallery: str, person: int, item_ids: Sequence[int]) -> Person:
        """Gives the new person, who has those items."""
        path = route("galleries", gallery, "people", person, "split")
        return cast(Person, self._api.call("POST", path, json={"item_ids": [*item_ids]}))

    def regrouping(self, gallery: str) -> Regrouping:
        """How many items another version grouped, and how many a regrouping has yet to reach."""
        page = self._first_page(gallery, {})
        return {"outdated": page["outdated"], "regrouping": page["regrouping"]}

    def regroup_people(self, gallery: str) -> Regrouping:
        """Starts to group the outdated items again. Merges, splits and person ids stay."""
        return cast(Regrouping, self._api.call("POST", route("galleries", gallery, "people", "regroup")))

    def erase_person(self, gallery: str, person: int) -> Job:
        """An erasure of all their items, whose result is the receipt."""
        return self._api.start("DELETE", route("galleries", gallery, "people", person))

    def _first_page(self, gallery: str, query: dict[str, Any]) -> Any:
        return self._api.call("GET", route("galleries", gallery, "people"), params=query | {"limit": 1})
