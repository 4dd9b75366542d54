"""The services' messages name options as the API does, for programs. A page names them as its forms do."""

import re
from collections.abc import Mapping
from typing import Any

# Each field's label, where that is not simply its name.
LABELS = {
    "captured_after": "From",
    "captured_at": "Captured",
    "captured_before": "Before",
    "captured_until": "Last seen",
    "centre_cameras": "Centre the cameras",
    "defer": "Defer",
    "domain": "Site",
    "enrolled_after": "Enrolled from",
    "evaluation_retention_days": "Days to keep that set",
    "expires_in_days": "Expires after",
    "false_alarm_rate": "False-alarm rate",
    "false_match_rate": "False-match rate",
    "frame_rate": "Frame rate",
    "fresh": "Start a new lineage",
    "gallery": "Gallery",
    "group_people": "Group the items into people",
    "grouped_people": "People",
    "item_id": "Item",
    "item_ids": "Items",
    "k": "Results",
    "keep_evaluation_set": "Keep the evaluation set",
    "keep_images": "Keep the images",
    "key_id": "Key number",
    "layout": "Layout",
    "pattern": "Path pattern",
    "promote": "Hold the version",
    "query_camera": "Camera that took the photo",
    "recipe": "Recipe",
    "recording_url": "Link to your recorder",
    "replace_evaluation_set": "Replace the evaluation set",
    "retention_days": "Keep items for",
    "set": "Recipe overrides",
    "together": "Learn together with",
    "unknown_id": "Id that means unknown",
    "whole_tracks": "A track becomes",
}
# Where a label in the name's place would not make a sentence.
PHRASES = {
    "keep_evaluation_set=true": "“Keep it” chosen for its evaluation set",
    "keep_evaluation_set=false": "“Delete it after this update”",
    "so it needs `train`": "so it cannot go with “Only evaluate”",
    "needs a captured_at": "needs a time of capture",
    "either a domain or": "either a site or",
    "give person_id or item_ids, or person_ids or tracks": "give a person id, or choose items or tracks",
    "has item_ids": "has items",
    "has grouped_people": "has grouped people",
    "give a person_id or item_ids": "give a person id or choose items",
    "give a person_id": "give a person id",
    "differ in person_id": "differ in their person id",
    "values of person_id": "person ids",
    "values of camera": "cameras",
    "The cursor must be the `next` or `previous` of a page.": "The list has no such page.",
}
# pydantic's words for its commonest findings.
FAULTS = {"missing": "This is needed", "extra_forbidden": "There is no such field"}

_QUOTED = r"""(?<!\w)(?:'(?:[^'\\]|\\.)*'|"[^"]*")(?!\w)"""  # users' own text, which stays as it is
_MARKED = "|".join(LABELS)
_BARE = "|".join(
    name for name in LABELS if "_" in name and name != "captured_at"
)  # a manifest has that column
_NAMES = re.compile(
    rf"{_QUOTED}|(?P<phrase>{'|'.join(map(re.escape, PHRASES))})|(?P<flag> \(`?--[a-z-]+(?:=\S*?)?`?\))"
    rf"|`(?P<marked>{_MARKED})`|(?<![\w./-])(?P<bare>{_BARE})(?![\w/-]|\.\w)"
)


def worded(message: str) -> str:
    """Commands and recipes' fields stay, since the manual has them too. A flag in brackets goes."""

    def in_words(found: re.Match[str]) -> str:
        if name := found["marked"] or found["bare"]:
            return f"“{LABELS[name]}”"
        return PHRASES[found["phrase"]] if found["phrase"] else "" if found["flag"] else found[0]

    return _NAMES.sub(in_words, message)


def label(name: str) -> str:
    """The heading for a name of the API, such as a state, an outcome or a kind of data."""
    spaced = name.replace("audit_seconds", "seconds for the privacy report").replace("_", " ")
    return re.sub(r"\bdomain(?=s?\b)", "site", spaced).capitalize()


def fault_sentence(fault: Mapping[str, Any]) -> str:
    """One of pydantic's findings about a form, after its field's label."""
    names = [part for part in fault["loc"] if isinstance(part, str) and part not in ("body", "query", "path")]
    field = f"{LABELS.get(names[-1]) or label(names[-1])}: " if names else ""
    text = FAULTS.get(fault["type"]) or worded(fault["msg"].removeprefix("Value error, "))
    text = re.sub(r"^(Input|String|List) should", "It should", text)
    return f"{field}{text[:1].upper()}{text[1:].rstrip('.')}."
