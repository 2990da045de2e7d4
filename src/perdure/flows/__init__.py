"""Prefect flows. Call `runtime.use_embedded_prefect` before importing one."""
