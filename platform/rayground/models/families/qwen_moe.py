"""Qwen3-VL with a mixture of experts. Its published files hold each expert's matrices transposed.

vLLM reads only that layout. transformers transposes a tensor on loading if its shape does not fit, and saves it as
it is in memory.
"""

from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor

from rayground.models.families.qwen import Qwen3VL

GATE_UP, DOWN = "mlp.experts.gate_up_proj", "mlp.experts.down_proj"


class Qwen3VLMoe(Qwen3VL):
    def convert_to_stored_layout(self, name: str, weight: Tensor) -> Tensor:
        return weight.mT.contiguous() if name.endswith((GATE_UP, DOWN)) else weight

    def has_stored_layout(self, directory: Path) -> bool:
        """A square tensor does not tell, but at most one of an expert's two is square."""
        hidden_size = self.config.text_config.hidden_size
        for path in directory.glob("*.safetensors"):
            with safe_open(path, "pt") as file:
                for name in file.keys():  # noqa: SIM118
                    if name.endswith((GATE_UP, DOWN)):
                        _, rows, columns = file.get_slice(name).get_shape()
                        if rows != columns:
                            return (rows if name.endswith(GATE_UP) else columns) == hidden_size
        return True

    @torch.no_grad()
    def correct_loaded_weights(self, model: Any, directory: Path) -> None:
        if self.has_stored_layout(directory):
            for name, parameter in model.named_parameters():
                if name.endswith((GATE_UP, DOWN)) and parameter.shape[1] == parameter.shape[2]:
                    parameter.copy_(parameter.mT.clone())
