"""Pictures: decoding photos, finding them in folders, and bringing them to a model's size."""
