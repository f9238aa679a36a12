"""Collections of points that are searched by meaning and by words, on either kind of Qdrant."""

import os

# ONNX Runtime and the Hugging Face client read these once, when they are first imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
