"""Where a recording from MongoDB misstates the database: the events that logweir must give."""

import re

from debezium.corrections import Correction, events_of
from debezium.recording import Event


def documents(collection: str, side: str, *texts: str | None) -> Correction:
    """One side of each of the collection's updates and deletes, in order."""

    def correct(events: list[Event]) -> None:
        changes = [event for event in events_of(events, collection) if event.payload.get("op") in ("u", "d")]
        for event, text in zip(changes, texts, strict=True):
            event.payload[side] = text

    return correct


def counted(*numbers: int) -> list[str]:
    return [f'{{"_id": 1,"n": {number}}}' for number in numbers]


def numbers_as_json(events: list[Event]) -> None:
    """A double that is not finite is an object, and one that is has its shortest digits."""
    for payload in (event.payload for event in events if event.payload.get("after")):
        after = re.sub(r"(?<=[ ,\[])(NaN|-?Infinity)(?=[,\]}])", r'{"$numberDouble": "\1"}', payload["after"])
        payload["after"] = after.replace("1.9999999999999998E+23", "2.0E+23")
        if description := payload["updateDescription"]:
            description["updatedFields"] = description["updatedFields"].replace("1.9999999999999998E+23", "2.0E+23")


def only_collections(events: list[Event]) -> None:
    """A view, a time series and the server's own collections have no topic."""
    events[:] = events_of(events, "base")
    events[0].payload["source"]["snapshot"] = "last"


_REPLACED = '{"_id": 1,"m": 4}'

CORRECTIONS: dict[str, list[Correction]] = {
    "lookup_race": [documents("docs", "after", *counted(1, 2), '{"_id": 2,"n": 1}', None)],
    "post_images": [
        documents("without_images", "before", *counted(0, 1, 2, 3), _REPLACED),
        documents("without_images", "after", *counted(1, 2, 3), _REPLACED, None),
    ],
    "pre_images": [
        documents("without_images", "before", *counted(0, 1, 2, 3), _REPLACED),
        *(documents(name, "after", *counted(1, 2, 3), _REPLACED, None) for name in ("with_images", "without_images")),
    ],
    "types": [numbers_as_json],
    "views_timeseries": [only_collections],
}
