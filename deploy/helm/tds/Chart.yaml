apiVersion: v2
name: tds
description: A fair task dispatcher for RabbitMQ, with its monitoring and its workers
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.30.0-0"
keywords: [rabbitmq, tasks, queue, fairness]
