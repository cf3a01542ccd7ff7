"""The view of `top` and `demo`. All text goes through `cells.text`, so none can be markup or an escape."""

SORTS = ("index", "utilization", "memory", "idle", "namespace")
