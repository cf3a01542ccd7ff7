"""Processors are stateless views of a cycle."""
