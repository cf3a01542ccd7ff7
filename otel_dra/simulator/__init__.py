"""A stand-in for a node, at its outer edges only."""
