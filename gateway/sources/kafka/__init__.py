"""Kafka topics as tools, from the AsyncAPI document of the service that reads them."""
