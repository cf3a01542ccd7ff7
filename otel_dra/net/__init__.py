"""HTTP and TLS plumbing that components and the service share."""
