"""Changes to PyTorch that last while recordings need them. Those may end in any order."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class SharedPatch(Generic[T]):
    """A wrapper around a function or a method."""

    def __init__(self, name: str, wrap: Callable[[Any], Callable[..., Any]]) -> None:
        """`wrap` is given the original. Its result must only call that while there is no user."""
        self.users: tuple[T, ...] = ()
        self._name, self._wrap, self._lock = name, wrap, threading.RLock()
        self._applied: tuple[Any, Any, bool] | None = None  # owner, wrapper, and if it inherits

    def add(self, user: T, owner: Any) -> None:
        with self._lock:
            if user not in self.users:
                self.users += (user,)
            if self._applied is None:
                original = getattr(owner, self._name)
                wrapper = functools.wraps(original)(self._wrap(original))
                self._applied = owner, wrapper, self._name not in vars(owner)
                setattr(owner, self._name, wrapper)

    def remove(self, user: T) -> None:
        """Also mends an `add` or a `remove` that was interrupted."""
        with self._lock:
            self.users = tuple(other for other in self.users if other != user)
            if self.users or self._applied is None:
                return
            owner, wrapper, inherits = self._applied
            if vars(owner).get(self._name) is wrapper:  # Someone else's patch may lie over it.
                if inherits:
                    delattr(owner, self._name)
                else:
                    setattr(owner, self._name, wrapper.__wrapped__)
            self._applied = None


class SharedSetting:
    """It goes back to what its first user found, once its last user has gone."""

    def __init__(self, read: Callable[[], Any], write: Callable[[Any], object]) -> None:
        self._read, self._write, self._lock = read, write, threading.RLock()
        self._users: set[int] = set()
        self._usual: Any = None

    def add(self, user: object) -> None:
        """Comes before the user changes it."""
        with self._lock:
            if not self._users:
                self._usual = self._read()
            self._users.add(id(user))

    def remove(self, user: object, then: Callable[[], None] = lambda: None) -> None:
        """The user goes last, so a call that was interrupted can be repeated."""
        with self._lock:
            if self._users == {id(user)}:
                self._write(self._usual)
                then()
            self._users.discard(id(user))
