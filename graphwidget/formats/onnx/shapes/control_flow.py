"""Rules for ops that run bodies. Each yields a body and its inputs, and is sent its outputs."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from typing import TypeAlias

from graphwidget.formats.onnx.shapes.facts import Call, Fact, unknowns
from graphwidget.formats.onnx.shapes.sizes import unknown
from graphwidget.graph.draft import Body

Steps: TypeAlias = Generator[tuple[int, Sequence[Fact | None]], list[Fact], list[Fact]]
Bodies: TypeAlias = list[tuple[int, Body]]

_NOTHING = Fact(None)
_MAX_GUESSING_DEPTH = 3  # each guess reads the body again, and so those of its own loops


def run_bodies(call: Call, bodies: Bodies, standard: bool) -> Steps:
    """`standard` is false for a function call, and for an op from another domain."""
    (number, body), *others = bodies
    if standard and call.op == "If" and len(others) == 1:
        return (yield from _branch(call, bodies))
    if standard and call.op == "Loop" and not others:
        return (yield from _loop(call, number, body))
    if standard and call.op == "Scan" and call.version >= 9 and not others:
        return (yield from _scan(call, number))
    if not standard and not others and (body.arguments or not body.inputs):
        padding = [None] * (len(body.inputs) - len(call.inputs))
        return (yield number, [*call.inputs, *padding])
    for number, _ in bodies:
        yield number, []
    return []


def _either(a: Fact, b: Fact) -> Fact:
    if a.shape is None or b.shape is None or len(a.shape) != len(b.shape):
        return Fact(a.dtype or b.dtype)
    sizes = (x if x == y else unknown() for x, y in zip(a.shape, b.shape, strict=True))
    return Fact(a.dtype or b.dtype, tuple(sizes))


def _branch(call: Call, bodies: Bodies) -> Steps:
    results = {}
    for number, body in bodies:
        results[body.label == "then_branch"] = yield number, []
    values = call.values(0) if call.has(0) else None
    if values is not None and values.size == 1 and isinstance(values.item(), bool):
        return results.get(values.item(), [])
    return list(map(_either, results.get(True, []), results.get(False, [])))


def _loop(call: Call, number: int, body: Body) -> Steps:
    """Supposes that carried values keep their shapes, and gives up what one turn disproves."""
    carried = [Fact(*(fact or _NOTHING)[:2]) for fact in call.inputs[2:]]
    guesses = 2 if body.nesting <= _MAX_GUESSING_DEPTH else 0
    loose: set[object] = set()
    for left in range(guesses, -1, -1):
        if not left:
            carried = [Fact(fact.dtype) for fact in carried]
        results = (yield number, [Fact("int64"), Fact("bool"), *carried])[1:]
        pairs = list(zip(carried, results, strict=False))
        if all(_holds(before, after, loose) for before, after in pairs):
            break
        carried = [_either(before, after) for before, after in pairs]
        for fact, (before, _) in zip(carried, pairs, strict=True):
            loose.update(set(fact.shape or ()) - set(before.shape or ()))
    # A size that changes has no one value outside the loop.
    final = [
        Fact(dtype, shape and tuple(unknown() if size in loose else size for size in shape))
        for dtype, shape, _ in carried
    ]
    stacked = [
        Fact(fact.dtype, None if fact.shape is None else (unknown(), *fact.shape))
        for fact in results[len(carried) :]
    ]
    return final + stacked


def _holds(supposed: Fact, found: Fact, loose: set[object]) -> bool:
    if supposed.shape is None:
        return True
    if found.shape is None or len(found.shape) != len(supposed.shape):
        return False
    return all(a == b or a in loose for a, b in zip(supposed.shape, found.shape, strict=True))


def _scan(call: Call, number: int) -> Steps:
    facts = [Fact(*(fact or _NOTHING)[:2]) for fact in call.inputs]
    count = call.attr("num_scan_inputs")
    turned = call.attr("scan_input_axes", []), call.attr("scan_output_axes", [])
    if not isinstance(count, int) or not 0 < count <= len(facts):
        yield number, []
        return []
    states, scanned = facts[:-count], facts[-count:]
    from_front, to_front = (isinstance(axes, list) and not any(axes) for axes in turned)
    slices = [Fact(f.dtype, f.shape[1:] if f.shape and from_front else None) for f in scanned]
    length = (scanned[0].shape if from_front else None) or unknowns(1)
    results = (yield number, [*states, *slices])[len(states) :]
    return states + [
        Fact(f.dtype, (length[0], *f.shape) if f.shape is not None and to_front else None)
        for f in results
    ]
