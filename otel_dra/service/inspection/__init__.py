"""Looking into a node: what `top`, `explain` and `capture` are told, and the ways in which they are told."""
