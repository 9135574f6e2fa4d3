"""Tables: one reader for each kind of file, and the coding of columns as features."""
