"""Which ops may be merged or dropped. Names are all that most formats offer, so doubt means no."""

from __future__ import annotations

import re
from functools import lru_cache

_RANDOM = re.compile(
    r"rand|rng|dropout|bernoulli|multinomial|uniform|normal(_|$)|truncatednormal|sampler|"
    r"sampledistorted|shuffle$|poisson|exponential|gumbel|fractional|rrelu|^(new_?)?empty|"
    r"(^|_)sampl|noise|binomial|cauchy|geometric|dirichlet|categorical|^_?(standard_?)?gamma|"
    r"laplace$|drop_?path|stochastic",
    re.IGNORECASE,
)
_EFFECTS = re.compile(
    r"assign|^(resource)?(sparse)?apply|print|assert|^save|^restore|write|summary|send|recv|"
    r"enqueue|dequeue|[io][nu]t?feed|py_?func|callback|^resource|^scatter(nd)?(add|sub|mul|div|min|max|"
    r"update)|countupto|initializetable|^lookuptable(ins|imp|rem)|collective|nccl|all.?reduce|^abort|"
    r"^noop$|^(_retval|netoutput|return)$|[a-z]_$",
    re.IGNORECASE,
)
_STATEFUL = re.compile(
    r"variable|stateful|iterator|dataset|queue|table|tensorarray|^stack(v2|push|pop|close)|read|"
    r"timestamp|accumulator|barrier|stage|mutex|session|^debug|checknumerics|custom.?call|cudnn|"
    r"^(ref)?(enter|exit|merge|switch|nextiteration)$|^loopcond$|^inplace|deepcopy|^clone$|"
    r"^_|tpu|^xla|rpc|remote|replica|alltoall|heartbeat|tensorsmap|mappeek|restore|^loadand|sleep|"
    r"nondeterministic|generator|guaranteeconst|tocoo|withdefault|^(stateless)?(if|case)$|while$|"
    r"counter|^load$",
    re.IGNORECASE,
)


@lru_cache(maxsize=4096)
def has_effects(op: str) -> bool:
    """Whether running it matters even if nothing reads its outputs."""
    return bool(_EFFECTS.search(op))


@lru_cache(maxsize=4096)
def is_pure(op: str) -> bool:
    """Whether equal operands and attributes always give equal results, and nothing else happens."""
    return bool(op) and not (has_effects(op) or _RANDOM.search(op) or _STATEFUL.search(op))
