"""Which declaration a name stands for on each line. Inline assembly reuses names in `{}` scopes."""

from bisect import bisect_right
from dataclasses import dataclass, field
from operator import itemgetter

from .statements import Declaration


@dataclass
class Scopes:
    """One kernel's declarations, and the lines on which each name changes its meaning."""

    declarations: list[Declaration] = field(default_factory=list)
    repeated: dict[str, list[Declaration]] = field(default_factory=dict)  # names declared twice outside all scopes
    _unchanging: dict[str, Declaration] = field(default_factory=dict)  # nearly all names, which need no history
    _changes: dict[str, list[tuple[int, Declaration | None]]] = field(default_factory=dict)
    # For each open scope, what its names meant outside it.
    _hidden: list[dict[str, Declaration | None]] = field(default_factory=list, compare=False)

    @property
    def depth(self) -> int:
        """How many scopes are open."""
        return len(self._hidden)

    def open(self) -> None:
        """Start a scope."""
        self._hidden.append({})

    def close(self, line: int) -> None:
        """End the innermost scope after this line. A fragment may close one that it did not open."""
        if self._hidden:
            for name, outer in self._hidden.pop().items():
                self._changes[name].append((line + 1, outer))

    def declare(self, declaration: Declaration) -> None:
        """Add a variable to the innermost scope."""
        name, line = declaration.name, declaration.line
        self.declarations.append(declaration)
        if not (self._hidden or name in self._unchanging or name in self._changes):
            self._unchanging[name] = declaration
            return
        changes = self._changes.setdefault(name, [])
        if first := self._unchanging.pop(name, None):
            changes.append((first.line, first))
        previous = changes[-1][1] if changes else None
        if self._hidden:
            self._hidden[-1].setdefault(name, previous)
        elif previous:
            self.repeated.setdefault(name, [previous]).append(declaration)
        changes.append((line, declaration))

    def find(self, name: str, line: int) -> Declaration | None:
        """The declaration in force on this line."""
        changes = self._changes.get(name)
        if not changes:
            return self._unchanging.get(name)
        # Before its first declaration, a name has the meaning that it ends with: the one outside all scopes, if any.
        return changes[bisect_right(changes, line, key=itemgetter(0)) - 1][1]
