//! A throwaway RabbitMQ for the demo, benchmarks and tests of tds.
