import os

# The tests send nothing to the makers of these packages.
os.environ.update(
    FLWR_TELEMETRY_ENABLED="0", HF_HUB_DISABLE_TELEMETRY="1", MLFLOW_DISABLE_TELEMETRY="true"
)
