"""Reading pictures and tables, and preparing them for a model."""
