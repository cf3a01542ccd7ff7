"""Who holds what, and what they did with it. Pure: values and a time in, values out."""
