"""repid on a quorum queue, over AMQP 1.0, with many sends at once. It asks for no confirms."""

import harness
import pika
import uvloop
from repid import AmqpServer, Repid, Router

# repid can use only the default virtual host, so its queue is named after the trial's.
SERVER, _, QUEUE = harness.BROKER.rpartition("/")

app, router = Repid(), Router()
app.servers.register_server("default", AmqpServer(SERVER), is_default=True)
router.actor(harness.handle_async, name="handle", channel=QUEUE)
app.include_router(router)


async def send(text: str) -> None:
    await app.send_message_json(channel=QUEUE, payload={"text": text}, headers={"topic": "handle"})


async def main() -> None:
    async with app.servers.default.connection():
        await (harness.enqueue_singly(send) if harness.ROLE == "enqueue" else app.run_worker())


if harness.ROLE == "enqueue":
    # repid declares no queues.
    with pika.BlockingConnection(pika.URLParameters(SERVER)) as connection:
        quorum = {"x-queue-type": "quorum", "x-expires": 60_000}
        connection.channel().queue_declare(QUEUE, durable=True, arguments=quorum)
else:
    harness.await_the_start()
uvloop.run(main())
