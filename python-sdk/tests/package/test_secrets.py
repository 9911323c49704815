"""The broker's URL in a file."""

from support import DEADLINE


def test_a_worker_reconnects_as_the_user_that_its_brokers_file_names_by_then(system, shop):
    user, address = f"{system.vhost}-old", system.url.rsplit("@", 1)[1]
    system.api("PUT", f"users/{user}", {"password": "hunter2", "tags": ""})
    everything = {"configure": ".*", "write": ".*", "read": ".*"}
    system.api("PUT", f"permissions/{{vhost}}/{user}", everything)
    file = system.write("broker", f"amqp://{user}:hunter2@{address}\n")
    system.serve()
    worker = system.worker("shop:app", TDS_BROKER="", TDS_BROKER_FILE=str(file))

    system.write("broker", system.url)
    system.api("DELETE", f"users/{user}")
    worker.wait_for("took the new secret")
    assert shop.add.submit(1, 2).result(DEADLINE) == 3
