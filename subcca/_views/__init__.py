"""Lists, tables and frames in; checked, named column blocks out. No statistics."""
