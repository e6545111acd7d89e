"""The base of whatever a test opens and must close."""

from abc import ABC, abstractmethod
from typing import Self


class Resource(ABC):
    """Closes at the end of a `with` block."""

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
