"""Sorts every framework's op types into a few families, which set a box's colour."""

from __future__ import annotations

import re

from graphwidget.graph.op_types import plain_op

_PATTERNS = {
    "quantise": r".*(quantizelinear|fakequant.*)|(de)?quantize(pertensor|perchannel|v2)?",
    "linear": r".*(matmul|gemm|attention).*|.*conv([123]d|olution|transpose|integer).*|.*conv"
    r"|(add|b|badd)?b?mm|linear|dot(general)?|einsum|fullyconnected|dense|.*lstm.*|gru|rnn"
    r"|embedding.*",
    "normalise": r".*norm(alization)?(v[0-9]|legit.*|grad.*|backward|training)?|lrn|.*dropout.*",
    "activation": r"(fast|quick|bias)?gelu|.*elu[0-9]?|.*softmax|.*sigmoid|tanh|silu|.*swish|mish"
    r"|softplus|softsign|logistic|hardtanh|erf|clip|clamp",
    "reduce": r"reduce.*|.*pool.*|sum|mean|amax|amin|argm(ax|in)|cumsum|topk.*|sort|var|std"
    r"|allreduce|.*loss.*|.*crossentropy.*",
    "control": r"(stateless)?(if|while|case)|loop|scan|cond(itional)?|fusion|switch|merge"
    r"|(.*partitioned|closed|core)?call"
    r"|enter|exit|nextiteration|loopcond|p?jit|for",
    "layout": r"reshape|(unsafe)?view|t|transpose|permute|(un)?squeeze|expand(dims)?|flatten"
    r"|concat.*|cat|(un)?stack|(un)?pack|split.*|.*slice|select|gather.*|scatter.*|index.*|pad.*"
    r"|tile|identity.*|cast|convert.*|(to)?copy|clone|contiguous|detach|alias|bitcast|broadcast.*"
    r"|shape|size|.*tuple.*|unbind|range|arange|constantofshape|resize.*|readvariableop|noop",
}
_MATCHERS = {family: re.compile(pattern).fullmatch for family, pattern in _PATTERNS.items()}

FAMILIES = ("math", *_PATTERNS)


def family_of(op: str) -> str:
    plain = plain_op(op)
    return next((family for family, match in _MATCHERS.items() if match(plain)), "math")
