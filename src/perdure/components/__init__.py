"""The pipeline's work, as plain functions. Importing this switches all telemetry off."""

from perdure.components.offline import switch_off_telemetry

switch_off_telemetry()
