"""A whole run: its options, its data, its models and its folder."""
