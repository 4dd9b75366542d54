"""The words that people use for splits, and what becomes of `val` and `test`."""

import re
from collections.abc import Iterable
from functools import lru_cache

from reidloop_engine.data.image_set import Split
from reidloop_engine.data.listing import Listing, Row
from reidloop_engine.data.splitting import with_queries

PARTS = {
    "train": r"train(ing)?|(bounding_box|bbox)_train|train_?val",
    "train_all": r"train_all",
    "val": r"val(id(ation)?)?|dev",
    "test": r"test(ing)?|eval(uation)?|(bounding_box|bbox)_test",
    "query": r"quer(y|ies)|probe|test_(probe|query)",
    "gallery": r"gallery|test_gallery",
    "multi_query": r"multi[_-]query",
}
EXPECTED = "train, val, test, query or gallery"


@lru_cache(maxsize=64)
def part_named(word: str) -> str | None:
    return next((part for part, words in PARTS.items() if re.fullmatch(words, word, re.IGNORECASE)), None)


def place(listing: Listing, parted: Iterable[tuple[Row, str | None]]) -> None:
    """Adds the rows to the listing, each with the split that its part stands for."""
    parted = list(parted)
    given = {part for _, part in parted}
    copies = {"multi_query"} | ({"train", "val"} if "train_all" in given else set())
    if passed_over := sorted(copies & given):
        listing.warnings.append(
            f"These splits repeat others, and were passed over: {', '.join(passed_over)}."
        )
        parted = [(row, part) for row, part in parted if part not in copies]

    def people(*parts: str) -> set[str]:
        return {row.person_id for row, part in parted if part in parts} - {""}

    tested = people("test", "query", "gallery")
    if "val" in given - copies:
        if tested or people("val") & people("train"):
            listing.split_warnings.append(
                "The val images are trained on, except those of people in the test."
            )
        else:
            tested = people("val")
            listing.split_warnings.append("There is no test split, so the val images serve as one.")

    def split_of(row: Row, part: str | None) -> Split | None:
        if part == "val":
            return "gallery" if row.person_id in tested else "train"
        if part in ("test", "gallery"):
            return "gallery"
        return None if part is None else "query" if part == "query" else "train"

    rows = [row._replace(split=split_of(row, part)) for row, part in parted]
    if "query" not in given and tested and given & {"test", "val"}:
        rows = with_queries(rows)
        listing.split_warnings.append("No queries were given, so ingest picked them among the test images.")
    listing.rows += rows
