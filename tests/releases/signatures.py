"""A Python function's signature, as the slots of promises.py."""

import inspect
import re
import types
import typing


def signature_slots(name, function):
    hints = typing.get_type_hints(function)
    yield name, {"output": True} | typed(hints.get("return"))
    parameters = [one for one in inspect.signature(function).parameters.values() if one.name != "self"]
    for position, one in enumerate(parameters):
        if one.kind is one.VAR_KEYWORD and typing.get_origin(hints.get(one.name)) is typing.Unpack:
            (options,) = typing.get_args(hints[one.name])
            for option, hint in typing.get_type_hints(options).items():
                required = option in options.__required_keys__
                flags = getattr(options.__annotations__[option], "__metadata__", ())
                default = {"default": _described(flags[0].default)} if flags else {}
                yield f"{name} > {option}", {"named": True, "required": required} | default | typed(hint)
            continue
        slot = {"required": True} if one.default is one.empty else {"default": _described(one.default)}
        slot |= {} if one.kind is one.KEYWORD_ONLY else {"position": position}
        slot |= {} if one.kind is one.POSITIONAL_ONLY else {"named": True}
        yield f"{name} > {one.name}", slot | typed(hints.get(one.name))


def _described(default):
    """A function has no stable text, and a record's own fields have slots of their own."""
    if callable(default):
        return "a function"
    return re.sub(r"^(\w+)\(\w+=.*", r"\1()", repr(default))


def typed(hint):
    def members(one):
        if typing.get_origin(one) in (typing.Union, types.UnionType):
            return [member for inner in typing.get_args(one) for member in members(inner)]
        if typing.get_origin(one) is typing.Literal:
            return [*map(repr, typing.get_args(one))]
        return [one.__name__ if type(one) is type or typing.is_typeddict(one) else str(one)]

    return {} if hint is None else {"types": sorted(members(hint))}
