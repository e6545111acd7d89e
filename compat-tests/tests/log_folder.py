"""A folder of log files, written and rotated as an application and logrotate would."""

import gzip
import os
import shutil
from pathlib import Path
from typing import Any

from harness import Record
from harness.gateway import Config

SOURCE = "events"


class LogFolder:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        folder.mkdir(exist_ok=True)

    def __truediv__(self, name: str) -> Path:
        return self.folder / name

    def url(self, glob: str = "*.log") -> str:
        return f"file://{self.folder}/{glob}"

    def config(self, glob: str = "*.log", **keys: Any) -> Config:
        return {"sources": {SOURCE: {"url": self.url(glob), "poll_interval": "10ms", **keys}}}

    def write(self, data: str | bytes, name: str = "app.log") -> None:
        with (self / name).open("ab") as file:
            file.write(data.encode() if isinstance(data, str) else data)

    def rotate(self, *, copytruncate: bool = False, compress: bool = False) -> None:
        """logrotate's steps for `app.log`, with these options."""
        numbered = {int(path.name.split(".")[2]): path for path in self.folder.glob("app.log.*")}
        for number, path in sorted(numbered.items(), reverse=True):
            path.rename(self / path.name.replace(f".{number}", f".{number + 1}"))
        live, rotated = self / "app.log", self / "app.log.1"
        if copytruncate:
            shutil.copyfile(live, rotated)
            os.truncate(live, 0)
        else:
            live.rename(rotated)
            live.touch()
        if compress:
            (self / "app.log.1.gz").write_bytes(gzip.compress(rotated.read_bytes()))
            shutil.copystat(rotated, self / "app.log.1.gz")
            rotated.unlink()


def lines(records: list[Record]) -> list[str]:
    return [(record.raw_value or b"").decode() for record in records]


def headers(record: Record) -> dict[str, str]:
    return {name: (value or b"").decode() for name, value in record.headers}
