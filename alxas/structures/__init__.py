"""Structures: their readers and checks; sites, neighbours and symmetry; and what FEFF is told of them."""
