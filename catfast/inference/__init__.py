"""Storing trained models, and running them."""
