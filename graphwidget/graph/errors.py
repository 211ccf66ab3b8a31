"""Every error that graphwidget raises on purpose."""


class GraphError(Exception):
    """Base of all graphwidget errors."""


class NodeNotInGraphError(GraphError, LookupError):
    """No node or scope has the given name."""


class GraphNotFoundError(GraphError, LookupError):
    """No top-level graph has the given name."""


class ValueNotKeptError(GraphError, LookupError):
    """The tensor's value was not recorded, was evicted or cannot be read any more."""


class InvalidArgumentError(GraphError, ValueError):
    """An argument is outside what the call accepts."""


class NodeExistsError(GraphError, ValueError):
    """The name is taken."""


class FormatError(GraphError, ValueError):
    """The input is unknown, truncated or corrupt."""


class LimitError(GraphError, ValueError):
    """The input is past a documented limit."""


class MissingDependencyError(GraphError, ImportError):
    """An optional package is needed."""
