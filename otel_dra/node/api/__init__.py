"""The API server, asked only about this node."""
