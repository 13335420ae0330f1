"""Labels: the store, import, export and splits."""
