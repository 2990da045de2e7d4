"""Prefect flows, and starting them."""
