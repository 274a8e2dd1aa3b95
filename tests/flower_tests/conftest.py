import importlib.util
import os

os.environ |= {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1"}
if importlib.util.find_spec("flwr") is None:
    collect_ignore_glob = ["*.py"]  # `make test-flower` installs it.
