"""A stateful Quix Streams application, whose changelog and output are produced topics."""

import sys

from harness import Child, Reader
from harness.process import bare_environment
from harness.tools import CHECKOUT, built_once, run_installer

PACKAGE = "quixstreams==3.28.1"
APPLICATION = CHECKOUT / "compat-tests" / "pipelines" / "running_totals.py"


def install(folder):
    """Apart from the tests' own packages, because it needs another release of confluent-kafka."""
    run_installer([sys.executable, "-m", "pip", "install", "--quiet", "--target", folder, PACKAGE])


def test_an_application_that_lost_its_state_folder_restores_its_totals_from_the_changelog(db, start_gateway, cleanup):
    db.execute("CREATE TABLE payments (id INT PRIMARY KEY, amount INT); INSERT INTO payments VALUES (1, 10), (2, 20)")
    gateway = start_gateway(db, storage={"parquet_after": "200ms"})
    packages = built_once("quix", PACKAGE.encode(), install)
    environment = bare_environment(gateway.folder) | {"PYTHONPATH": str(packages)}

    def totals_after_a_run(state_folder, count):
        command = [sys.executable, APPLICATION, gateway.broker, db.topic("payments"), "totals", state_folder]
        application = Child(command, gateway.folder / "quix.log", environment, gateway.folder)
        cleanup.callback(application.kill)
        with Reader(gateway.broker, "totals", None, None, application.expect_running) as reader:
            reader.to_count(count)
        assert application.stop() == 0
        return [(record.key["id"], record.value["total"]) for record in gateway.read("totals")]

    assert totals_after_a_run("first", 2) == [(1, 10), (2, 20)]
    gateway.kill()
    gateway.start()
    db.execute("UPDATE payments SET amount = id ORDER BY id")
    assert totals_after_a_run("second", 4) == [(1, 10), (2, 20), (1, 11), (2, 22)]
