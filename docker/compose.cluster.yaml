# A three-node RabbitMQ and two dispatchers, with their ports on loopback. Any one container may stop.
#   docker compose -f docker/compose.cluster.yaml up
x-node: &node
  extends: { file: services.yaml, service: rabbitmq }
  environment:
    RABBITMQ_ERLANG_COOKIE: ${RABBITMQ_ERLANG_COOKIE:-tds-example-cluster}

x-dispatcher: &dispatcher
  extends: { file: services.yaml, service: tds }
  environment:
    TDS_BROKER: "amqp://guest:${RABBITMQ_PASSWORD:-guest}@rabbitmq-1/%2f,\
      amqp://guest:${RABBITMQ_PASSWORD:-guest}@rabbitmq-2/%2f,\
      amqp://guest:${RABBITMQ_PASSWORD:-guest}@rabbitmq-3/%2f"
  volumes:
    - archive:/var/lib/tds
  # A quorum queue is replicated only on the nodes that are there when it is declared.
  depends_on:
    rabbitmq-1: { condition: service_healthy }
    rabbitmq-2: { condition: service_healthy }
    rabbitmq-3: { condition: service_healthy }

services:
  rabbitmq-1:
    <<: *node
    hostname: rabbitmq-1
    ports: ["127.0.0.1:5672:5672", "127.0.0.1:15672:15672"]
    volumes:
      - &peers ./rabbitmq-cluster.conf:/etc/rabbitmq/conf.d/50-cluster.conf:ro
      - rabbitmq-1:/var/lib/rabbitmq

  rabbitmq-2:
    <<: *node
    hostname: rabbitmq-2
    ports: ["127.0.0.1:5673:5672", "127.0.0.1:15673:15672"]
    volumes: [*peers, "rabbitmq-2:/var/lib/rabbitmq"]

  rabbitmq-3:
    <<: *node
    hostname: rabbitmq-3
    ports: ["127.0.0.1:5674:5672", "127.0.0.1:15674:15672"]
    volumes: [*peers, "rabbitmq-3:/var/lib/rabbitmq"]

  tds-1:
    <<: *dispatcher
    ports: ["127.0.0.1:7420:7420"]

  tds-2:
    <<: *dispatcher
    ports: ["127.0.0.1:7421:7420"]

volumes:
  archive:
  rabbitmq-1:
  rabbitmq-2:
  rabbitmq-3:
