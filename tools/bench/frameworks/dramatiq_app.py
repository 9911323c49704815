"""A Dramatiq app. As a script it is a producer."""

import dramatiq
import jobs
from dramatiq.brokers.rabbitmq import RabbitmqBroker
from dramatiq.middleware import CurrentMessage
from tds_dramatiq import TdsBroker

kind: type[RabbitmqBroker] = TdsBroker if jobs.ROUTE == "recipe" else RabbitmqBroker
if jobs.ROUTE == "package":
    import tds

    kind = tds.dramatiq.Broker
broker = kind(url=jobs.BROKER, confirm_delivery=True)
broker.add_middleware(CurrentMessage())
dramatiq.set_broker(broker)


@dramatiq.actor(min_backoff=100, max_backoff=100)
def work(job: jobs.Job) -> None:
    message = CurrentMessage.get_current_message()
    if job.get("fails_once") and message and not message.options.get("retries"):
        raise RuntimeError("the first attempt fails")
    if job.get("has_child"):
        send(jobs.child_of(job))
    jobs.perform(job)


def send(job: jobs.Job) -> None:
    delay = int(job.get("delay", 0) * 1000) or None
    work.send_with_options(args=(job,), domain=job["domain"], delay=delay)


if __name__ == "__main__":
    jobs.send_standard_input(send)
