"""An interface as a table of slots, and the changes to one that break a caller.

A slot is a route, a method or a command, or something that one takes or gives. Its name is its parent's,
then " > " and its own. An input may come to accept more, and an output to give less that is unexpected.
"""

LOWER_BOUNDS = ("minimum", "exclusiveMinimum", "minLength", "minItems")
UPPER_BOUNDS = ("maximum", "exclusiveMaximum", "maxLength", "maxItems")
RULES = (*LOWER_BOUNDS, *UPPER_BOUNDS, "pattern", "format", "default")


def breaks(old, new):
    parents = {"", *new}
    found = [f"{name}: it is gone" for name in old if name not in new and _parent(name) in parents]
    for name, slot in new.items():
        if name in old:
            faults = _output_faults if slot.get("output") else _input_faults
            found += [f"{name}: {fault}" for fault in faults(old[name], slot)]
        elif slot.get("required") and not slot.get("output") and _parent(name) in old:
            found.append(f"{name}: it is new, and required")
    return found


def _parent(name):
    return name.rpartition(" > ")[0]


def _input_faults(old, new):
    if new.get("required") and not old.get("required"):
        yield "it is required now"
    for facet in ("types", "choices"):  # where one is absent, anything goes
        if facet in new and (facet not in old or not _within(old[facet], new[facet])):
            yield f"it takes only {new[facet]} now"
    for bounds, sign in ((LOWER_BOUNDS, 1), (UPPER_BOUNDS, -1)):
        for bound in bounds:
            if bound in new and (bound not in old or sign * new[bound] > sign * old[bound]):
                yield f"its {bound} is {new[bound]} now"
    for facet in ("pattern", "format"):
        if facet in new and new[facet] != old.get(facet):
            yield f"its {facet} is {new[facet]} now"
    for facet in ("default", "position", "named", "repeatable"):
        if facet in old and new.get(facet) != old[facet]:
            yield f"its {facet} was {old[facet]}, and is {new.get(facet)}"


def _output_faults(old, new):
    """A new choice, such as another state, counts as an addition."""
    if old.get("required") and not new.get("required"):
        yield "it may be absent now"
    if "types" in old and ("types" not in new or not _within(new["types"], old["types"])):
        yield f"it may be {new.get('types', 'anything')} now"
    if "choices" in old and not _within(old["choices"], new.get("choices", old["choices"])):
        yield f"it is only {new['choices']} now"


def _within(some, others):
    return all(one in others or _widened(one) in others for one in some)


def _widened(kind):
    return "number" if kind == "integer" else "str" if str(kind).startswith("'") else kind
