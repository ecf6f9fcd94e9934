"""seeds.py FOLDER: writes small exports there, as a first corpus for acc-fuzz-onnx."""

import sys
from pathlib import Path

import onnx
import torch
from torch import nn

SETTINGS = {
    "default": {"external_data": False},
    "old-default": {"dynamo": False},
    "old-training": {"dynamo": False, "training": torch.onnx.TrainingMode.TRAINING},
    "functions": {"dynamo": False, "export_modules_as_functions": True, "opset_version": 17},
}
MODELS = {
    "text": (
        nn.Sequential(nn.Embedding(3, 2), nn.LayerNorm(2), nn.Linear(2, 2), nn.LayerNorm(2)),
        torch.zeros(2, 3, dtype=torch.long),
    ),
    "image": (
        nn.Sequential(nn.Conv1d(2, 2, 2), nn.GroupNorm(1, 2), nn.MaxPool1d(2), nn.Flatten()),
        torch.zeros(2, 2, 5),
    ),
    "sequence": (nn.GRU(2, 2), torch.zeros(2, 2, 2)),
}


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    for name, (model, example) in MODELS.items():
        for exporter, settings in SETTINGS.items():
            path = folder / f"{name}-{exporter}.onnx"
            torch.onnx.export(model, (example,), path, verbose=False, **settings)
            # Stack traces would be most of the file, and the importer never reads them.
            proto = onnx.load(path)
            for node in proto.graph.node:
                for entry in node.metadata_props:
                    if entry.key.endswith("stack_trace"):
                        entry.value = ""
            onnx.save(proto, path)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
