"""A fit as a value, and the functions of it."""
