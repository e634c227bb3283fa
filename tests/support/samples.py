"""Values generated from a JSON Schema, and every near miss of them."""

import random

# One of each JSON type, the edges of MCP's ranges, and strings that each format refuses.
PROBES = (None, True, 0, 1, -1, 2, 0.5, 1.5, -0.5, "", "a:b", "{a}", "{", "YQ==", "?", [], {})
PROBES += ([0], ["s"], ["s"] * 100, ["s"] * 101, {"k": 0.5}, {"k": None}, {"k": "s"}, {"k": {}})

_STRINGS = {"uri": "test://a/b", "uri-template": "test://a/{b}", "byte": "YWJj"}
_TAGS = ("type", "method", "mode")


class Generator:
    """Makes values that meet a definition, from the few keywords that MCP's schemas use."""

    def __init__(self, definitions, seed):
        self._definitions = definitions
        self._random = random.Random(seed)
        self.choices = set()  # every const and enum value met so far

    def sample(self, name, fullness=1.0):
        """`fullness` is the chance that an optional member is there."""
        return self._value([self._definitions[name]], fullness, 0)

    def _flatten(self, node):
        yield node
        if "$ref" in node:
            yield from self._flatten(self._definitions[node["$ref"].rpartition("/")[2]])
        for branch in node.get("allOf", ()):
            yield from self._flatten(branch)
        if node.get("anyOf"):
            yield from self._flatten(self._random.choice(node["anyOf"]))

    def _value(self, nodes, fullness, depth):
        nodes = [flat for node in nodes for flat in self._flatten(node)]
        merged = {keyword: value for node in nodes for keyword, value in node.items()}
        if options := [merged["const"]] if "const" in merged else merged.get("enum"):
            self.choices.update(options)
            return self._random.choice(options)
        kind = merged.get("type", "object" if "properties" in merged else "string")
        match self._random.choice(kind) if isinstance(kind, list) else kind:
            case "object":
                return self._object(nodes, fullness if depth < 12 else 0, depth + 1)
            case "array":
                items = [node["items"] for node in nodes if "items" in node]
                return [self._value(items, fullness, depth + 1)] if depth < 12 else []
            case "string":
                return _STRINGS.get(merged.get("format"), "text")
            case scalar:
                return {"integer": 1, "number": 0.25, "boolean": False, "null": None}[scalar]

    def _object(self, nodes, fullness, depth):
        required = [name for node in nodes for name in node.get("required", ())]
        members = {name: [] for name in required}
        for node in nodes:
            for name, child in node.get("properties", {}).items():
                members.setdefault(name, []).append(child)
            if (extra := node.get("additionalProperties")) and isinstance(extra, dict):
                members.setdefault("other", []).append(extra)
        return {
            name: self._value(children, fullness, depth)
            for name, children in members.items()
            if name in required or self._random.random() < fullness
        }


def near_misses(value, seen, choices=()):
    """`value`, then `value` with each of its parts in turn removed or replaced by each probe.

    It is changed in place, so each is good only until the next. A place in `seen` is left alone.
    """
    holder = [value]
    yield value
    for parent, key, place in _places(holder, ()):
        if place in seen:
            continue
        seen.add(place)
        original = parent[key]
        is_choice = isinstance(original, str | int) and original in choices
        for probe in (*PROBES, *(choices if is_choice else ())):
            parent[key] = probe
            yield holder[0]
        if isinstance(parent, dict):
            del parent[key]
            yield holder[0]
        parent[key] = original


def _places(parent, place):
    if isinstance(parent, dict):
        # The same path in two branches of a union is two places.
        place = (*place, *(parent[tag] for tag in _TAGS if isinstance(parent.get(tag), str)))
    for key in list(parent) if isinstance(parent, dict) else range(len(parent)):
        yield parent, key, (*place, key)
        if isinstance(parent[key], dict | list):
            yield from _places(parent[key], (*place, key))
