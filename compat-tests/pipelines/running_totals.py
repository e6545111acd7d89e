"""A Quix Streams application that keeps a total for each key: `running_totals.py BROKER FROM TO STATE_FOLDER`."""

import sys
from typing import Any

from quixstreams import Application


def add(event: dict[str, Any], state: Any) -> dict[str, int]:
    total = state.get("total", 0) + event["after"]["amount"]
    state.set("total", total)
    return {"total": total}


broker, source, destination, state_folder = sys.argv[1:]
app = Application(broker, consumer_group="totals", auto_offset_reset="earliest", state_dir=state_folder)
changes = app.dataframe(app.topic(source, value_deserializer="json"))
changes.apply(add, stateful=True).to_topic(app.topic(destination, value_serializer="json"))
app.run()
