"""Holds the current state of a machine whose transitions are a pure function."""

from collections.abc import Callable
from typing import Generic, TypeVar

State = TypeVar("State")
Event = TypeVar("Event")
Action = TypeVar("Action")


class Machine(Generic[State, Event, Action]):
    """Changes its state only through `step`."""

    def __init__(self, step: Callable[[State, Event], tuple[State, tuple[Action, ...]]], state: State) -> None:
        self._step = step
        self._state = state

    @property
    def state(self) -> State:
        return self._state

    def send(self, event: Event) -> tuple[Action, ...]:
        """Moves to the next state, and returns the actions that the caller must perform, in order."""
        self._state, actions = self._step(self._state, event)
        return actions
