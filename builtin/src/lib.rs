//! The built-in HTTP and Kafka tasks of tds, and its Kafka source.
