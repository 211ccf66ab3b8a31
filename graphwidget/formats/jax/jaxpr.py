"""From a jaxpr to a draft, and to blocks of ops that a recorder can run.

Plain calls such as `jit` become scopes. Loops and branches own bodies.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from graphwidget.devices.op_names import OpScope, argument_path, unwrap
from graphwidget.formats.jax import equations
from graphwidget.graph.details import Details
from graphwidget.graph.draft import Draft, Kind
from graphwidget.graph.naming import join

_WEIGHT = re.compile(
    r"(?:^|/)(?:params?|parameters|variables|weights)(?:[/.]|$)"
    r"|/(?:kernel|bias|scale|embedding|weight)$"
)
_LINEN_WEIGHT = re.compile(r"(?:.*/)?params/(.+)/(kernel|bias|scale|embedding)")
_NOT_WEIGHT = re.compile(r"(?:^|/)(?:opt_state|optimizer|batch_stats|cache|grads)(?:[/.]|$)")


class Op(NamedTuple):
    node: int
    equation: Any
    operands: list[int]  # tensor ids
    outputs: range
    bodies: list[Block]


@dataclass
class Block:
    inputs: list[int] = field(default_factory=list)
    constants: dict[int, Any] = field(default_factory=dict)  # by tensor id
    ops: list[Op] = field(default_factory=list)
    outputs: list[int] = field(default_factory=list)


@dataclass
class Program:
    draft: Draft
    details: JaxprDetails
    main: Block
    backward: list[int] = field(default_factory=list)  # the nodes of the backward pass


class _Site(NamedTuple):
    """Where a jaxpr's equations go."""

    body: int
    block: Block
    scope: OpScope = OpScope(())
    in_backward_body: bool = False
    caller: tuple[str | None, bool] = (None, False)  # as `equations.location`
    in_library: bool = False

    def path(self) -> str:
        return OpScope(
            self.scope.segments, self.scope.backward and not self.in_backward_body
        ).path()


class JaxprDetails(Details):
    def __init__(self) -> None:
        super().__init__()
        self.equations: dict[int, Any] = {}
        self.constants: dict[int, tuple[Any, Any]] = {}  # value and type

    def attrs(self, node: int) -> Mapping[str, Any]:
        return equations.attributes(self.equations[node]) if node in self.equations else {}

    def value(self, node: int) -> NDArray[Any] | None:
        if node not in self.constants:
            return None
        constant, aval = self.constants[node]
        try:
            return np.asarray(constant, dtype=aval.dtype)
        except TypeError:  # a random key or a tracer has no NumPy form
            return None


# Yields the walks that it waits for, and is sent the tensors that each returns.
_Walk = Generator["_Walk", list[int], list[int]]


def read_jaxpr(jaxpr: Any, name: str = "", input_paths: Sequence[str] | None = None) -> Program:
    open_jaxpr = equations.opened(jaxpr)[0]
    described = getattr(equations.only_call(jaxpr) or open_jaxpr, "debug_info", None)
    name = name or (getattr(described, "func_src_info", None) or "jaxpr").partition(" ")[0]
    if input_paths is None:
        names = list(getattr(described, "arg_names", None) or ())
        if len(names) != len(open_jaxpr.invars):
            names = [""] * len(open_jaxpr.invars)
        input_paths = [argument_path(text or "") or f"arg.{n}" for n, text in enumerate(names)]
    reader = _Reader(name)
    site = _Site(reader.program.draft.add_body(name), reader.program.main)
    walks, sent = [reader.body(jaxpr, site, input_paths)], None
    while walks:
        try:
            walks.append(next(walks[-1]) if sent is None else walks[-1].send(sent))
            sent = None
        except StopIteration as finished:
            walks.pop()
            sent = finished.value
    _move_weights_to_modules(reader.program.draft)
    return reader.program


def _move_weights_to_modules(draft: Draft) -> None:
    """Linen's `params/mlp/kernel` goes in the scope `Net/mlp` that reads it."""
    inputs = draft.bodies[0].inputs  # these come first, so their node and tensor ids are equal
    pending = {t: match for t in inputs if (match := _LINEN_WEIGHT.fullmatch(draft.paths[t]))}
    for node, tensor in zip(draft.operand_nodes, draft.operand_tensors, strict=True):
        if (match := pending.pop(tensor, None)) and draft.kinds[tensor] == Kind.PARAMETER:
            before, module, _ = f"/{draft.paths[node]}".partition(f"/{match[1]}/")
            if module:
                draft.paths[tensor] = f"{before}{module}{match[2]}".lstrip("/")


class _Reader:
    def __init__(self, name: str) -> None:
        self._details = JaxprDetails()
        self._draft = Draft(name, "jax", self._details)
        self._calls: Counter[tuple[int, OpScope, str]] = Counter()
        self.program = Program(self._draft, self._details, Block())

    def body(self, jaxpr: Any, site: _Site, input_paths: Sequence[str]) -> _Walk:
        block, body = site.block, self._draft.bodies[site.body]
        for path, variable in zip(input_paths, equations.opened(jaxpr)[0].invars, strict=True):
            weight = body.owner < 0 and _WEIGHT.search(path) and not _NOT_WEIGHT.search(path)
            op, kind = ("Parameter", Kind.PARAMETER) if weight else ("Data", Kind.INPUT)
            block.inputs.append(self._add(site, path, op, [variable], kind)[1])
        whole = body.owner < 0 and len(jaxpr.eqns) == 1  # the function is the graph, not a scope
        block.outputs = yield self._walk(jaxpr, site, block.inputs, name_calls=not whole)
        body.inputs, body.outputs = list(block.inputs), list(block.outputs)
        return block.inputs

    def _add(
        self, site: _Site, leaf: str, op: str, variables: Sequence[Any], kind: Kind = Kind.OP
    ) -> tuple[int, int]:
        node, tensor = self._draft.add_node(
            join(site.path(), leaf),
            op,
            body=site.body,
            kind=kind,
            outputs=[equations.tensor_type(variable.aval) for variable in variables],
            location=site.caller[0],
        )
        if site.scope.backward:
            self.program.backward.append(node)
        return node, tensor

    def _constant(self, site: _Site, variable: Any, value: Any) -> int:
        node, tensor = self._add(site, "const", "Const", [variable], Kind.CONSTANT)
        if value is not None:
            self._details.constants[node] = value, variable.aval
            site.block.constants[tensor] = value
        return tensor

    def _walk(self, jaxpr: Any, site: _Site, inputs: list[int], name_calls: bool = True) -> _Walk:
        jaxpr, consts = equations.opened(jaxpr)
        tensors = dict(zip(jaxpr.invars, inputs, strict=True))
        values = dict(zip(jaxpr.constvars, consts, strict=False))

        def read(atom: Any, at: _Site) -> int:
            if hasattr(atom, "val"):
                return self._constant(at, atom, atom.val)
            if atom not in tensors:  # a closed-over array goes beside its first user
                tensors[atom] = self._constant(at, atom, values.get(atom))
            return tensors[atom]

        for equation in jaxpr.eqns:
            at = self._site_of(equation, site)
            operands = [read(atom, at) for atom in equation.invars]
            results: Sequence[int]
            if (called := equations.inlined_jaxpr(equation)) is not None:
                name = equation.params.get("name", "") if name_calls else ""
                results = yield self._walk(called, self._entered(at, name, called), operands)
            else:
                op = self._op(equation, at, operands)
                for inner in equations.inner_jaxprs(equation):
                    yield self._owned_body(op, inner, at)
                results = op.outputs
            tensors.update(zip(equation.outvars, results, strict=True))
        return [read(atom, site) for atom in jaxpr.outvars]

    def _site_of(self, equation: Any, site: _Site) -> _Site:
        segments, backward = unwrap(str(equation.source_info.name_stack))
        scope = OpScope((*site.scope.segments, *segments), site.scope.backward or backward)
        caller = site.caller
        if not (site.in_library and caller[0]):
            own = equations.location(equation)
            caller = own if own[1] or (own[0] and not caller[1]) else caller
        return site._replace(scope=scope, caller=caller)

    def _entered(self, site: _Site, name: str, called: Any) -> _Site:
        scope = site.scope
        if name:
            earlier = self._calls[site.body, scope, name]
            self._calls[site.body, scope, name] += 1
            segment = f"{name}@{earlier}" if earlier else name
            scope = scope._replace(segments=(*scope.segments, segment))
        from_jax = equations.is_jax_function(called)
        return site._replace(scope=scope, in_library=site.in_library or from_jax)

    def _op(self, equation: Any, site: _Site, operands: list[int]) -> Op:
        name = equation.primitive.name
        node, first = self._add(site, name, name, equation.outvars)
        self._draft.connect(node, operands)
        self._details.equations[node] = equation
        op = Op(node, equation, operands, range(first, first + len(equation.outvars)), [])
        site.block.ops.append(op)
        return op

    def _owned_body(self, op: Op, inner: equations.Inner, at: _Site) -> _Walk:
        number = self._draft.add_body(inner.label, owner=op.node)
        backward = at.scope.backward
        site = _Site(number, Block(), OpScope((), backward), backward, at.caller, at.in_library)
        op.bodies.append(site.block)
        inputs = yield self.body(inner.jaxpr, site, equations.input_names(op.equation, inner))
        body = self._draft.bodies[number]
        body.arguments = list(zip((op.operands[i] for i in inner.operands), inputs, strict=False))
        if not inner.returns:
            body.result_slots = [-1] * len(body.outputs)
        return []
