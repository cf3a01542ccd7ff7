"""One reader for each outside source, and the frozen values that they return."""
