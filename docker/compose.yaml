# One RabbitMQ node and one dispatcher, with their ports on loopback:
#   docker compose -f docker/compose.yaml up
services:
  rabbitmq:
    extends: { file: services.yaml, service: rabbitmq }
    # RabbitMQ finds its data by its host name.
    hostname: rabbitmq
    ports:
      - 127.0.0.1:5672:5672
      - 127.0.0.1:15672:15672
    volumes:
      - rabbitmq:/var/lib/rabbitmq

  tds:
    extends: { file: services.yaml, service: tds }
    environment:
      TDS_BROKER: amqp://guest:${RABBITMQ_PASSWORD:-guest}@rabbitmq/%2f
    ports:
      - 127.0.0.1:7420:7420
    volumes:
      - archive:/var/lib/tds
    depends_on:
      rabbitmq: { condition: service_healthy }

volumes:
  archive:
  rabbitmq:
